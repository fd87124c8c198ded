"""The real clients, on a Redis in memory and with a scripted worker."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import fakeredis

from sandpool.client.aio import AsyncClient
from sandpool.client.core import ClientContext, Deadline
from sandpool.client.sync import Client
from sandpool.errors import SessionRefused
from sandpool.models.job import Job
from sandpool.settings import load_settings
from sandpool.store.commands import Blocking, Command, Operation, ReadStream, ScriptCall, T
from sandpool.store.connection import AsyncConnection, Connection
from sandpool.store.jobs import NewJob
from sandpool.testing import offline
from sandpool.testing.script import FakeResult, Results, Script
from sandpool.testing.worker import FakeWorker
from sandpool.webhook_targets import resolve_target

_RuntimesFile = str | os.PathLike[str] | None


class _Fake(ABC):
    """The test's controls. None of them waits, so they are plain methods on both clients."""

    def __init__(
        self, results: Results = None, *, hold: bool = False, runtimes: _RuntimesFile = None
    ) -> None:
        settings = load_settings(
            redis_url="redis://fake",
            redis_replicas=0,
            blob_url=offline.blob_store(),
            namespace="fake",
            runtimes=runtimes,
        )
        self._server = fakeredis.FakeServer()
        redis = Connection(settings, fakeredis.FakeRedis(server=self._server, protocol=2))
        redis.run(offline.adopt_blob_store())
        self._worker = FakeWorker(settings, redis, Script(results), hold)
        self._core = ClientContext(settings)
        self._core.on_submit = self._on_submit
        self._connect(redis)

    @classmethod
    def local(cls, *, slots: int | None = None, runtimes: _RuntimesFile = None) -> Self:
        """Another fake, so that code which asks for an embedded stack starts none."""
        return cls(runtimes=runtimes)

    @property
    def submitted(self) -> list[Job]:
        """Every job that was accepted, in order."""
        return list(self._worker.jobs.values())

    @property
    def held(self) -> dict[str, Job]:
        """The jobs that have not ended, by id and in order."""
        return self._worker.held()

    @property
    def hold(self) -> bool:
        """Whether new jobs stay queued until `finish`. Otherwise they end as they are submitted."""
        return self._worker.hold

    @hold.setter
    def hold(self, hold: bool) -> None:
        self._worker.hold = hold

    def script(self, results: Results) -> None:
        """Replace the script."""
        self._worker.script = Script(results)

    def start(self, job_id: str) -> bool:
        """Make a held job `running`. Returns False if it has ended."""
        return self._worker.start(job_id) is not None

    def finish(self, job_id: str, result: FakeResult | None = None) -> bool:
        """End a held job with `result`, else by the script. Returns False if it has ended."""
        self._worker.catch_up()
        return self._worker.finish(job_id, result)

    def finish_all(self) -> None:
        """End every held job by the script, in order."""
        for job_id in self.held:
            self.finish(job_id)

    @abstractmethod
    def _connect(self, redis: Connection) -> None:
        """Give the client its connection. `redis` is the worker's."""

    def _on_submit(self, new: Sequence[NewJob]) -> Operation[None]:
        self._worker.receive((each.id, each.job) for each in new)
        yield from ()

    def _attended(self, steps: Operation[T]) -> Operation[T]:
        """`steps`, with the worker keeping up beside them."""
        self._worker.catch_up()
        resume: Callable[[Any], Command] = steps.send
        outcome: Any = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            try:
                resume, outcome = steps.send, (yield from self._attend(step))
            except Exception as error:
                resume, outcome = steps.throw, error

    def _attend(self, step: Command) -> Operation[Any]:
        match step:
            case Blocking(partial(func=function, args=args)) if function is resolve_target:
                return offline.check_target(*args)
            case ScriptCall("create_session"):
                raise SessionRefused("A fake has no sessions; test those on `Client.local()`.")
            case ReadStream():
                self._worker.catch_up()
        reply = yield step
        match step:
            case ScriptCall("cancel"):
                self._worker.catch_up()
            case ScriptCall("retry", {"id": old_id, "new_id": new_id}) if (
                reply[1].decode() == new_id
            ):
                self._worker.receive([(new_id, self._worker.jobs[old_id])])
        return reply


class FakeClient(_Fake, Client):
    """A `Client` whose jobs are checked and queued as real ones are, but never executed.

    `results` is one `FakeResult` for every job, several to use in order, or a function of the job.
    Without any, every job is `ok` with no output. `runtimes` is a file as for `Client.local`.
    """

    def _connect(self, redis: Connection) -> None:
        self._connection = redis

    def _run(self, steps: Operation[T], deadline: Deadline | None = None) -> T:
        return super()._run(self._attended(steps), deadline)


class AsyncFakeClient(_Fake, AsyncClient):
    """`FakeClient` for asyncio."""

    def _connect(self, redis: Connection) -> None:
        opener = partial(fakeredis.FakeAsyncRedis, server=self._server, protocol=2)
        self._connection = AsyncConnection(self._core.settings, opener)

    async def _run(self, steps: Operation[T], deadline: Deadline | None = None) -> T:
        return await super()._run(self._attended(steps), deadline)
