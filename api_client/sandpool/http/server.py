"""Runs the app under uvicorn, with a graceful shutdown."""

import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn

from sandpool.http.app import make_app
from sandpool.http.config import Config, listen
from sandpool.http.connections import IDLE_S, GuardedConnection
from sandpool.logs import set_up_logging

logger = logging.getLogger(__name__)

_FLUSH_REPLIES_S = 5
_WANTED_DESCRIPTORS = 65536


def serve(config: Config, grace_s: float, on_ready: Callable[[int], None]) -> None:
    """Serve until SIGTERM or SIGINT. Open requests then get `grace_s`, or until a second signal."""
    set_up_logging(config.settings, "sandpool")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The caller is told instead.
    _allow_many_connections()
    for warning in config.warnings:
        logger.warning("%s", warning)
    with listen(config) as listener:
        _Server(config, grace_s, lambda: on_ready(listener.getsockname()[1])).run([listener])


def _favour_the_event_loop() -> None:
    """Shortens the loop's waits for the GIL while a thread checks a large request."""
    sys.setswitchinterval(0.001)  # The loop waits this long after each of its system calls.
    gc.freeze()  # A full collection holds the GIL, so exclude the imported modules from it.


class _Server(uvicorn.Server):
    def __init__(self, config: Config, grace_s: float, on_ready: Callable[[], None]) -> None:
        self._app = make_app(config)
        self._grace_s = grace_s
        self._on_ready = on_ready
        options = uvicorn.Config(
            self._app,
            http=GuardedConnection,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,  # URLs hold ids, and sometimes keys.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_S,
            timeout_graceful_shutdown=round(grace_s + _FLUSH_REPLIES_S),
        )
        super().__init__(options)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        _favour_the_event_loop()
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("Stopping once open requests have ended, in %g s at most.", self._grace_s)
        self._app.state.waits.end_within(self._grace_s)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:  # The server holds nothing that a sudden end could lose.
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
            raise SystemExit(128 + sig)  # As PID 1 in a container, we survive the signal.
        self.should_exit = True


def _allow_many_connections() -> None:
    """A waiting request takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if 0 <= soft < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
