"""Opens a session on a worker, and prepares the calls that run code in it."""

import uuid
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from sandpool.client.calling import Call, read_open
from sandpool.client.checking import known_runtime
from sandpool.client.core import ClientContext
from sandpool.client.packing import Packer
from sandpool.errors import InvalidJob, SessionLost, SessionRefused, UnknownRuntime
from sandpool.models.base import Input
from sandpool.models.case import CASE_LIMITS
from sandpool.models.inputs import Code, Metadata
from sandpool.models.limits import Limits, check_ceilings, given_limits, overlay
from sandpool.models.runtime import RuntimeInfo
from sandpool.models.session import SessionInfo
from sandpool.store import fleet, sessions
from sandpool.store.commands import Operation, offloaded
from sandpool.store.sessions import CallRequest, SessionSpec
from sandpool.text import tidy_text
from sandpool.threads import is_large

_Duration = Annotated[float, Field(gt=0, le=30 * 86400)]


class SessionOptions(Input):
    runtime: str
    limits: Limits
    idle_timeout_s: _Duration
    lifetime_s: _Duration | None
    metadata: Metadata


class SessionCall(Input):
    code: Code
    limits: Limits


class Attachment:
    """What a sync or an async session knows."""

    def __init__(
        self, core: ClientContext, session_id: str | None, options: SessionOptions
    ) -> None:
        self.core = core
        self.id = session_id or ""
        self.owns = session_id is None
        self._options = options
        self._runtime: RuntimeInfo | None = None

    @property
    def connected(self) -> bool:
        return self._runtime is not None

    def connect(self) -> Operation[None]:
        """Open a new session, or check that the named one has not ended."""
        if self.connected:
            return
        if self.owns:
            runtime = yield from self._runtime_named(self._options.runtime)
            self.id = yield from self._open(runtime)
        else:
            runtime = yield from self._runtime_named((yield from read_open(self.id))["runtime"])
        self._runtime = runtime

    def code_call(
        self, kind: Literal["python", "shell"], code: str, limits: Limits | None
    ) -> Operation[Call]:
        steps = self._code_call(kind, code, limits)
        return offloaded(steps, self.core.owner) if is_large(code) else steps

    def _code_call(
        self, kind: Literal["python", "shell"], code: str, limits: Limits | None
    ) -> Operation[Call]:
        assert self._runtime is not None
        given = SessionCall(code=code, limits=limits or Limits())
        if kind == "python" and not self._runtime.echoes:
            raise InvalidJob(
                f"`run` needs a Python runtime, not {self._runtime.name!r}; use `shell`."
            )
        if "\0" in given.code:
            raise InvalidJob("Code cannot hold a NUL character; write it as an escape.")
        if others := sorted(given.limits.model_fields_set.difference(CASE_LIMITS)):
            raise InvalidJob(
                f"A call sets only {', '.join(CASE_LIMITS)}; set {others[0]} when you open the "
                "session."
            )
        runtime = self._runtime
        check_ceilings(overlay(runtime.limits, given.limits), runtime.ceilings, runtime.name)
        stored, blobs = yield from self.packer().contents({"": tidy_text(given.code)})
        request = CallRequest(kind=kind, code=stored[""], limits=given_limits(given.limits))
        return Call(self.core, self.id, request, blobs)

    def packer(self) -> Packer:
        return Packer(self.core.settings.blob_store, {})

    def info(self) -> Operation[SessionInfo]:
        return sessions.describe(self.id, (yield from read_open(self.id)))

    def close(self) -> Operation[None]:
        if self.id:
            yield from sessions.end(self.id, "it was closed", tell_worker=True)

    def _runtime_named(self, name: str) -> Operation[RuntimeInfo]:
        with suppress(UnknownRuntime):
            return known_runtime(name, (yield from self.core.published()).runtimes)
        return known_runtime(name, (yield from self.core.published(fresh=True)).runtimes)

    def _open(self, runtime: RuntimeInfo) -> Operation[str]:
        """Ask each worker in turn, the likeliest first. It alone knows whether it has room."""
        limits = overlay(runtime.limits, self._options.limits)
        check_ceilings(limits, runtime.ceilings, runtime.name)
        spec = SessionSpec.model_validate(dict(self._options) | {"limits": dict(limits)})
        ttl_s = (yield from self.core.published()).policy.result_ttl_s
        workers = yield from fleet.workers()
        workers.sort(key=lambda each: (runtime.name not in each.runtimes, -each.memory_free_mb))
        refusals = []
        for worker in workers:
            self.id = str(uuid.uuid4())  # So that an interrupted wait can still close it.
            yield from sessions.create(self.id, worker.name, spec, ttl_s, self._options.metadata)
            try:
                opened = yield from Call(
                    self.core, self.id, CallRequest(kind="open", spec=spec)
                ).complete()
            except SessionLost as lost:
                refusals.append(f"No session was opened, since {lost.reason}; try again.")
                continue
            if opened.ok:
                return self.id
            refusals.append(opened.message)
        self.id = ""
        raise SessionRefused(
            refusals[0] if refusals else "No worker is running; start one with `sandpool worker`."
        )
