"""One session on this worker: a thread that opens its sandbox and serves its calls in order."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from sandpool.errors import SandpoolError
from sandpool.formatting import MIB
from sandpool.logs import about_session
from sandpool.models.runtime import Runtime
from sandpool.settings import BlobLocation
from sandpool.store import sessions
from sandpool.store.commands import Operation, T
from sandpool.store.connection import Connection
from sandpool.store.records import StoredRun, limits_from
from sandpool.store.sessions import CallMessage, CallRequest, SessionSpec
from sandpool_worker.attempts import REDIS_RETRY_FOR_S
from sandpool_worker.execution.storage import Storage
from sandpool_worker.health import Health
from sandpool_worker.output_stream import OutputSender
from sandpool_worker.sandbox.interface import EngineError, Sandbox, SandboxProvider
from sandpool_worker.sessions.calls import CallRunner

logger = logging.getLogger(__name__)

_POLL_EVERY_S = 1


@dataclass(frozen=True)
class SessionServices:
    """The parts of the worker that sessions use."""

    worker: str
    redis: Connection
    store: BlobLocation
    runtimes: Mapping[str, Runtime]
    provider: SandboxProvider
    health: Health
    output_sender: OutputSender


class _Ended(Exception):
    """The session cannot go on. The text completes "it has ended, since ..."."""


class HostedSession:
    def __init__(
        self,
        services: SessionServices,
        opening: CallMessage,
        spec: SessionSpec,
        on_end: Callable[[], None],
    ) -> None:
        self.id = opening.session_id
        self._services = services
        self._opening = opening
        self._spec = spec
        self._runtime = services.runtimes[spec.runtime]
        self._limits = limits_from(spec.limits)
        self._on_end = on_end
        self._inbox: queue.SimpleQueue[CallMessage | None] = queue.SimpleQueue()
        self._recent_calls: deque[str] = deque(maxlen=1000)
        self._abandoned: set[str] = set()
        self._reason: str | None = None
        self._interrupts = False
        self._ends_at = float("inf")
        self.thread = threading.Thread(target=self._run, name="session", daemon=True)

    @property
    def is_ending(self) -> bool:
        """True before any caller can learn of the end."""
        return self._reason is not None

    def post(self, message: CallMessage) -> None:
        # A caller sends a call again if Redis lost both it and its reply.
        if message.call_id not in self._recent_calls:
            self._recent_calls.append(message.call_id)
            self._inbox.put(message)

    def abandon(self, call_id: str) -> None:
        """Interrupt this call, or skip it if it has not begun. The session goes on."""
        self._abandoned.add(call_id)

    def end(self, reason: str, *, interrupt: bool) -> None:
        """Without `interrupt`, a call that is running finishes first."""
        self._record_reason(reason)
        self._interrupts |= interrupt
        self._inbox.put(None)

    def _run(self) -> None:
        owner = ""
        with suppress(SandpoolError):  # The next step meets the same outage, and reports it.
            record, _ = self._services.redis.run(sessions.read(self.id))
            owner = record.get("owner", "")
        with about_session(self.id, owner):
            self._serve_until_ended()

    def _serve_until_ended(self) -> None:
        try:
            try:
                self._open_and_serve()
            except _Ended as ended:
                self._record_reason(str(ended))
            except Exception as error:
                expected = isinstance(error, EngineError | SandpoolError)
                logger.warning("Session %s failed. %s", self.id, error, exc_info=not expected)
                self._record_reason(f"its worker failed ({str(error).rstrip('.')})")
            self._services.redis.run(sessions.end(self.id, self._reason or ""), REDIS_RETRY_FOR_S)
            logger.info("Session %s has ended, since %s.", self.id, self._reason)
        except SandpoolError as error:
            logger.warning("The end of session %s could not be recorded. %s", self.id, error)
        finally:
            self._on_end()

    def _open_and_serve(self) -> None:
        answer = partial(sessions.answer, self._opening, self._begin(self._opening))
        try:
            self._await_image()
            uploads_bytes = self._limits.disk_mb * MIB  # The most that can come later.
            sandbox = self._services.provider.open(self._runtime, self._limits, uploads_bytes)
        except EngineError as error:
            self._record_reason("it could not be opened")
            self._do(answer(StoredRun(status="failed", message=str(error))))
            return
        with closing(sandbox):
            self._do(answer(StoredRun(status="ok")))
            logger.info("Session %s has opened on %s.", self.id, self._spec.runtime)
            self._ends_at = time.monotonic() + (self._spec.lifetime_s or float("inf"))
            calls = CallRunner(sandbox, self._runtime, self._limits)
            while True:
                self._answer(self._next_call(sandbox), calls, sandbox)

    def _await_image(self) -> None:
        health, name = self._services.health, self._spec.runtime
        health.want(name)
        while name in health.building:
            if self._reason:
                raise _Ended(self._reason)
            time.sleep(0.05)
        problem = health.problem or health.permanent_failure(name)
        if problem := problem or health.runtime_problems.get(name):
            raise EngineError(problem)

    def _next_call(self, sandbox: Sandbox) -> CallMessage:
        idle_at = time.monotonic() + self._spec.idle_timeout_s
        message = None
        while True:
            if self._must_stop() or self._reason:
                raise _Ended(self._reason)
            if not sandbox.is_waiting():
                raise _Ended("its container stopped")
            if message:
                return message
            if (now := time.monotonic()) >= idle_at:
                raise _Ended(f"it was idle for {self._spec.idle_timeout_s:g} s")
            try:
                wait_s = min(_POLL_EVERY_S, idle_at - now, self._ends_at - now)
                message = self._inbox.get(timeout=max(0, wait_s))
            except queue.Empty:
                continue

    def _answer(self, message: CallMessage, calls: CallRunner, sandbox: Sandbox) -> None:
        services = self._services
        started_at_ms = self._begin(message)
        send = partial(sessions.add_output, message.call_id)

        def should_stop() -> bool:
            return self._must_stop() or message.call_id in self._abandoned

        with (
            services.output_sender.open(send) as output,
            closing(Storage(services.redis, services.store)) as storage,
        ):
            try:
                request = CallRequest.model_validate_json(message.request_json)
                run = calls.perform(request, storage, output, should_stop)
            except SandpoolError as error:
                run = StoredRun(status="failed", message=str(error))
            self._abandoned.discard(message.call_id)
            if run.status == "cancelled" and self._interrupts:
                self._do(sessions.charge_last_call(message, run.cpu_s))
                raise _Ended(self._reason)
            if not sandbox.is_waiting():
                self._record_reason(f"a call broke its sandbox ({run.message.rstrip('.')})")
            with output.sending:
                ending = self._reason or ""
                self._do(sessions.answer(message, started_at_ms, run, output.take(), ending))

    def _must_stop(self) -> bool:
        if time.monotonic() >= self._ends_at:
            self._record_reason(f"its lifetime of {self._spec.lifetime_s:g} s is over")
            self._interrupts = True
        return self._interrupts

    def _begin(self, message: CallMessage) -> int:
        started_at_ms = self._do(sessions.begin(self._services.worker, message))
        if started_at_ms is None:
            raise _Ended("it was closed")
        return started_at_ms

    def _record_reason(self, reason: str) -> None:
        self._reason = self._reason or reason

    def _do(self, operation: Operation[T]) -> T:
        return self._services.redis.run(operation, REDIS_RETRY_FOR_S)
