"""Takes calls off this worker's stream, and admits the sessions that it has room for."""

import threading
import time
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from sandpool.errors import InvalidJob, SandpoolError
from sandpool.models.limits import check_ceilings
from sandpool.store import sessions
from sandpool.store.records import StoredRun, limits_from
from sandpool.store.sessions import CallMessage, CallRequest, SessionSpec
from sandpool_worker.admission import Capacity
from sandpool_worker.attempts import REDIS_RETRY_FOR_S
from sandpool_worker.periodic import PeriodicTask
from sandpool_worker.sessions.session import HostedSession, SessionServices

_ROOM_WITHIN_S = 30
"""How long an opening waits for the containers of sessions that have ended."""


class SessionManager:
    def __init__(self, services: SessionServices, capacity: Capacity, most: int) -> None:
        self._services = services
        self._capacity = capacity
        self._most = most
        self._hosted: dict[str, HostedSession] = {}
        self._after = b"0-0"
        self._starting = threading.Lock()
        self._leaving: str | None = None
        self.periodic_tasks = [
            PeriodicTask("session inbox", 0, self._receive),
            PeriodicTask("session check", 2, self._sync),
        ]

    def __len__(self) -> int:
        return len(self._hosted)

    def end_all(self, *, interrupt: bool) -> None:
        """The worker is going. Without `interrupt`, calls that are running finish first."""
        self._leaving = f"its worker, {self._services.worker}, was shut down"
        for session in list(self._hosted.values()):
            session.end(self._leaving, interrupt=interrupt)

    def wait_until_none(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        with self._starting:
            started = list(self._hosted.values())
        for session in started:
            session.thread.join(max(0, deadline - time.monotonic()))
        return not self._hosted

    def leave(self) -> None:
        """Answer whatever has come since the last session ended."""
        with suppress(SandpoolError):
            reason = self._leaving or "its worker has stopped"
            self._services.redis.run(sessions.end_all(self._services.worker, reason), 0)

    def _receive(self) -> None:
        redis, worker = self._services.redis, self._services.worker
        for posted in redis.run(sessions.receive(worker, self._after, wait_s=2), 0):
            session = self._hosted.get(posted.session_id)
            if session and posted.request_json:
                session.post(posted)
            elif session and posted.call_id:
                session.abandon(posted.call_id)
            elif session:
                session.end("it was closed", interrupt=True)
            elif posted.request_json:
                self._open(posted)
            if not posted.request_json:
                redis.run(sessions.begin(worker, posted), 0)
            self._after = posted.entry_id

    def _open(self, posted: CallMessage) -> None:
        try:
            spec = CallRequest.model_validate_json(posted.request_json).spec
            refusal = self._refusal(spec) if spec else "The session is no longer on its worker."
        except ValidationError:
            spec, refusal = None, "The worker cannot read the request; upgrade it."
        if spec and not refusal:
            ending = self._ending()
            refusal = self._admit(posted, spec)
            if refusal and ending:  # Not on this thread, which carries every session's calls.
                threading.Thread(target=self._open_later, args=(posted, spec), daemon=True).start()
                return
        if refusal:
            self._refuse(posted, refusal, retry_for_s=0)

    def _open_later(self, posted: CallMessage, spec: SessionSpec) -> None:
        """A session is over for its caller before its container has gone, and its room is free."""
        deadline = time.monotonic() + _ROOM_WITHIN_S
        while True:
            ending = self._ending()
            if not (refusal := self._admit(posted, spec)):
                return
            if not ending or time.monotonic() >= deadline:
                break
            ending[0].thread.join(0.05)  # Another may end first.
        with suppress(SandpoolError):  # The caller sees the same outage.
            self._refuse(posted, refusal, REDIS_RETRY_FOR_S)

    def _ending(self) -> list[HostedSession]:
        with self._starting:
            return [] if self._leaving else [s for s in list(self._hosted.values()) if s.is_ending]

    def _refuse(self, posted: CallMessage, refusal: str, retry_for_s: float) -> None:
        redis = self._services.redis
        now_ms = redis.run(sessions.begin(self._services.worker, posted), retry_for_s) or 0
        run = StoredRun(status="failed", message=refusal)
        redis.run(
            sessions.answer(posted, now_ms, run, end_reason="its worker refused it"), retry_for_s
        )

    def _refusal(self, spec: SessionSpec) -> str | None:
        worker, runtime = (
            f"Worker {self._services.worker}",
            self._services.runtimes.get(spec.runtime),
        )
        if runtime is None:
            return (
                f"{worker} has no runtime {spec.runtime!r}; add it to its SANDPOOL_RUNTIMES file."
            )
        try:
            check_ceilings(limits_from(spec.limits), runtime.ceilings, runtime.name)
        except InvalidJob as error:
            return str(error)
        return None

    def _admit(self, posted: CallMessage, spec: SessionSpec) -> str | None:
        """Start the session, or return why there is no room for it."""
        services, limits = self._services, limits_from(spec.limits)
        overhead_mb = services.provider.overhead_mb(services.runtimes[spec.runtime])
        memory_mb = limits.memory_mb + limits.disk_mb + overhead_mb  # Uploads come on top.
        worker = f"Worker {services.worker}"
        on_end = partial(self._forget, posted.session_id, memory_mb)
        with self._starting:
            if self._leaving:
                return f"{worker} is shutting down; start another with `sandpool worker`."
            if len(self._hosted) >= self._most:
                return (
                    f"{worker} has its maximum of {self._most} sessions; close one, add a worker, "
                    "or raise SANDPOOL_MAX_SESSIONS."
                )
            if not self._capacity.hold(memory_mb):
                return (
                    f"{worker} cannot spare {memory_mb} MB for a session; close one, lower "
                    "limits.memory_mb, or add a worker."
                )
            session = self._hosted[posted.session_id] = HostedSession(
                services, posted, spec, on_end
            )
            session.thread.start()
        if self._leaving:
            session.end(self._leaving, interrupt=True)
        return None

    def _forget(self, session_id: str, memory_mb: int) -> None:
        self._capacity.let_go(memory_mb)
        self._hosted.pop(session_id, None)

    def _sync(self) -> None:
        """A worker that was frozen or cut off learns here that its sessions were given up on."""
        held = list(self._hosted.values())
        recorded = self._services.redis.run(sessions.sync(self._services.worker), 0)
        for session in held:
            if session.id not in recorded:
                session.end("it was given up on", interrupt=True)
