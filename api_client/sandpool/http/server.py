"""Runs the app under uvicorn, with timeouts for stalled peers and a graceful shutdown."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from sandpool.formatting import KIB
from sandpool.http.app import make_app
from sandpool.http.config import Config, listen
from sandpool.logs import set_up_logging

logger = logging.getLogger(__name__)

_FLUSH_REPLIES_S = 5
_WANTED_DESCRIPTORS = 65536
IDLE_S = 75
"""Time to send a request's headers. Above a load balancer's usual 60, so that it closes first."""
STALL_S = 60
"""How long a peer may read nothing while a response is pending."""
CHECK_EVERY_S = 5
_MAX_UNSENT_BYTES = 64 * KIB
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _GuardedConnection(H11Protocol):
    """An HTTP connection with the timeouts that uvicorn lacks: for headers, and for sending.

    A request that waits for a result has none. Time is counted in checks, so a pause of the server
    does not count against the peer.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_checks = self._stalled_checks = self._waiting_bytes = 0
        self._next_check = self.loop.call_later(CHECK_EVERY_S, self._check)
        # Nothing is added to the buffer until it is empty, so a change in its size is progress.
        transport.set_write_buffer_limits(high=0)
        # The kernel would otherwise take megabytes, and a slow reader would look stalled meanwhile.
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            self._set_option(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._waiting_bytes = 0
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._idle_checks = 0
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def _check(self) -> None:
        waiting_bytes = self.transport.get_write_buffer_size()
        stalled = 0 < waiting_bytes == self._waiting_bytes
        idle = not waiting_bytes and (self.cycle is None or self.cycle.response_complete)
        self._waiting_bytes = waiting_bytes
        self._stalled_checks = self._stalled_checks + 1 if stalled else 0
        self._idle_checks = self._idle_checks + 1 if idle else 0
        if self._stalled_checks * CHECK_EVERY_S >= STALL_S:
            # A plain close would wait for the unsent bytes, here and then in the kernel.
            self._set_option(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.transport.abort()
        elif self._idle_checks * CHECK_EVERY_S > IDLE_S:
            self.transport.close()
        else:
            self._next_check = self.loop.call_later(CHECK_EVERY_S, self._check)

    def _set_option(self, level: int, option: int, value: int | bytes) -> None:
        with suppress(OSError):  # The peer may have left, and gVisor lacks some options.
            self.transport.get_extra_info("socket").setsockopt(level, option, value)


def serve(config: Config, grace_s: float, on_ready: Callable[[int], None]) -> None:
    """Serve until SIGTERM or SIGINT. Open requests then get `grace_s`, or until a second signal."""
    set_up_logging(config.settings, "sandpool")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The caller is told instead.
    _allow_many_connections()
    for warning in config.warnings:
        logger.warning("%s", warning)
    with listen(config) as listener:
        _Server(config, grace_s, lambda: on_ready(listener.getsockname()[1])).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: Config, grace_s: float, on_ready: Callable[[], None]) -> None:
        self._app = make_app(config)
        self._grace_s = grace_s
        self._on_ready = on_ready
        options = uvicorn.Config(
            self._app,
            http=_GuardedConnection,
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
        # Shorten the loop's waits for the GIL while a thread checks a large request.
        sys.setswitchinterval(0.001)  # The loop waits this long after each of its system calls.
        gc.freeze()  # A full collection holds the GIL, so exclude the imported modules from it.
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
