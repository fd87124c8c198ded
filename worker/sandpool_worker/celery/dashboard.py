"""The Flower dashboard. It runs as a library, so it reads no flowerconfig.py or variable."""

import asyncio
import base64
import hmac
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, unquote

from celery.events import EventReceiver
from flower.app import Flower
from flower.events import Events
from flower.options import default_options
from flower.urls import settings as web_settings
from flower.views.tasks import TASK_COLUMNS
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import RedirectHandler, RequestHandler

from sandpool.errors import SandpoolError
from sandpool.local.dashboard_access import LOOPBACK, USER, listen, password
from sandpool.local.process import report_failure, report_ready
from sandpool.settings import Settings, load_settings
from sandpool.store import fleet, jobs
from sandpool.store.address import redis_url, without_secrets
from sandpool.store.connection import Connection
from sandpool.store.records import Record
from sandpool_worker.celery.app import broker_url, forget_foreign_settings, make_app
from sandpool_worker.celery.dashboard_rows import (
    COLUMNS,
    RECORD_FIELDS,
    CeleryEvent,
    job_id_of,
    to_job_event,
)

logger = logging.getLogger("sandpool")

_JOBS_KEPT = 20_000
_REDIS_LOADS_WITHIN_S = 120


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[int], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. `on_ready` gets the port once events are being received."""
    forget_foreign_settings()
    # Its warnings are about workers that did not answer, which its pages show anyway.
    logging.getLogger("flower").setLevel(logging.ERROR)
    logging.getLogger("tornado.general").setLevel(logging.ERROR)
    logging.getLogger("tornado.access").disabled = True
    TASK_COLUMNS.update(COLUMNS)
    asyncio.run(_serve(settings, host, port, on_ready))


async def _serve(settings: Settings, host: str, port: int, on_ready: Callable[[int], None]) -> None:
    redis = Connection(settings)
    redis.run(fleet.installation_id(), _REDIS_LOADS_WITHIN_S)  # Celery would retry in silence.
    flower = _Dashboard(settings, redis)
    listener = listen(host, port)
    listener.setblocking(False)
    HTTPServer(flower).add_sockets([listener])
    flower.events.start()
    threading.Thread(target=_watch_primary, args=[redis], name="primary", daemon=True).start()
    while not flower.events.listening.is_set():
        await asyncio.sleep(0.01)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    on_ready(listener.getsockname()[1])
    await stop.wait()


def _watch_primary(redis: Connection) -> None:
    """Poll for a failover. Flower only listens, so it would never notice one itself."""
    while True:
        with suppress(SandpoolError):
            redis.run(fleet.check_primary(), 0)
        time.sleep(1)


class _Dashboard(Flower):  # type: ignore[misc]
    """A read-only Flower. It authenticates every request in one place, so no page is exempt."""

    def __init__(self, settings: Settings, redis: Connection) -> None:
        self._settings = settings
        login = f"{USER}:{password(settings)}"
        self._authorization = b"Basic " + base64.b64encode(login.encode())
        options = default_options.as_dict() | {
            "basic_auth": [login],
            "read_only": True,
            "tasks_columns": ",".join(COLUMNS),
        }
        app = make_app(settings)
        super().__init__(
            options=SimpleNamespace(**options),
            capp=app,
            events=_JobEvents(app, redis, self._inspect_new_worker),
            io_loop=IOLoop.current(),
            **web_settings,
        )
        # Not `conf` or `stats`, which would reveal a worker's Redis connection.
        self.inspector.inspect_methods = ("active_queues",)

    @property
    def broker_uri(self) -> str:
        return without_secrets(redis_url(self._settings))

    @property
    def broker_uri_with_password(self) -> str:
        """Flower connects here anew whenever it counts the queues."""
        return broker_url(self._settings)

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        given = request.headers.get("Authorization", "").encode()
        if request.path != "/healthcheck" and not hmac.compare_digest(given, self._authorization):
            return self.get_handler_delegate(request, _Refusal, {"code": 401})
        # The table of jobs is the one page that is read by POST.
        if request.method not in ("GET", "HEAD") and request.path != "/tasks/datatable":
            return self.get_handler_delegate(request, _Refusal, {"code": 403})
        if request.path.startswith("/worker/"):  # That page is about Celery's pool and settings.
            its_jobs = "/tasks?worker=" + quote(unquote(request.path.removeprefix("/worker/")))
            redirect = {"url": its_jobs, "permanent": False}
            return self.get_handler_delegate(request, RedirectHandler, redirect)
        return super().find_handler(request, **kwargs)

    def _inspect_new_worker(self, worker: str) -> None:
        """Flower itself asks for the queues of only those workers that it finds at start-up."""
        if worker not in self.workers:
            self.update_workers(worker)


class _Refusal(RequestHandler):
    def initialize(self, code: int) -> None:
        self._code = code

    def check_xsrf_cookie(self) -> None:
        """Not needed, since this handler changes nothing."""

    def prepare(self) -> None:
        self.set_status(self._code)
        if self._code == 401:
            self.set_header("WWW-Authenticate", 'Basic realm="sandpool"')
            self.finish(f"Log in as {USER}, with the password shown at Flower's start.\n")
        else:
            self.finish("This dashboard is read-only; use `sandpool jobs cancel` to stop a job.\n")


class _JobEvents(Events):  # type: ignore[misc]
    def __init__(self, app: Any, redis: Connection, on_heartbeat: Callable[[str], None]) -> None:
        super().__init__(app, IOLoop.current(), enable_events=False, max_tasks_in_memory=_JOBS_KEPT)
        self.listening = threading.Event()
        self._redis = redis
        self._on_heartbeat = on_heartbeat

    def run(self) -> None:
        """Reconnect every second. Flower's own back-off doubles without limit."""
        while True:
            try:
                self._capture()
            except Exception as error:
                if self.listening.is_set():
                    logger.warning("sandpool: Flower has lost Redis, and keeps trying. %s", error)
                self.listening.clear()
                time.sleep(1)

    def on_event(self, event: CeleryEvent) -> None:
        if event["type"] == "worker-heartbeat":
            self.io_loop.add_callback(self._on_heartbeat, event["hostname"])
        shown = to_job_event(event, self._record(event)) if "uuid" in event else event
        if shown:
            super().on_event(shown)

    def _capture(self) -> None:
        with self.capp.connection() as connection:
            receiver: Any = EventReceiver(connection, handlers={"*": self.on_event}, app=self.capp)
            receiver.on_iteration = self.listening.set
            receiver.capture(limit=None, timeout=None, wakeup=True)

    def _record(self, event: CeleryEvent) -> Record:
        with suppress(SandpoolError):
            return self._redis.run(jobs.read_job(job_id_of(event), RECORD_FIELDS))
        return {}


if __name__ == "__main__":  # How `sandpool up` starts it. The argument is the port.
    try:
        serve(load_settings(), LOOPBACK, int(sys.argv[1]), lambda _: report_ready())
    except SandpoolError as error:
        report_failure(error)
        sys.exit(1)
