"""The client for asyncio. Each method does what its namesake in `sync` does."""

import asyncio
import copy
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Sequence,
)
from contextlib import aclosing, closing, suppress
from typing import Any, Self

from pydantic import JsonValue

from sandpool.client import inspecting, recalling, storing, submitting, waiting
from sandpool.client.aio_session import AsyncSession
from sandpool.client.core import CALL_PATIENCE_S, ClientContext, Deadline
from sandpool.client.feeding import Feed
from sandpool.client.following import Follower
from sandpool.client.sessioning import Attachment, SessionOptions
from sandpool.client.window import JobUpdate, JobWindow
from sandpool.errors import SandpoolError
from sandpool.local.stack import LocalStack
from sandpool.models.file import File, StoredFile
from sandpool.models.inputs import FileContent
from sandpool.models.job import Job
from sandpool.models.limits import Limits
from sandpool.models.reports import BatchProgress, FleetStatus, JobInfo
from sandpool.models.result import Event, Result, Status
from sandpool.models.runtime import RuntimeInfo
from sandpool.models.session import SessionInfo
from sandpool.settings import load_settings
from sandpool.store import fleet, jobs, sessions
from sandpool.store.commands import Operation, T
from sandpool.store.connection import AsyncConnection


class AsyncClient:
    """`Client` for asyncio. A wait holds no thread."""

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        blob_url: str | os.PathLike[str] | None = None,
        namespace: str | None = None,
    ) -> None:
        settings = load_settings(redis_url=redis_url, blob_url=blob_url, namespace=namespace)
        self._core = ClientContext(settings)
        self._connection = AsyncConnection(settings)

    @classmethod
    def local(
        cls, *, slots: int | None = None, runtimes: str | os.PathLike[str] | None = None
    ) -> Self:
        """A client with a private Redis and worker, which start on first use."""
        stack = LocalStack.private(load_settings(slots=slots, runtimes=runtimes))
        client = cls.__new__(cls)
        client._core = ClientContext(stack.settings, stack)
        client._connection = AsyncConnection(stack.settings)
        return client

    def scoped(self, owner: str, *, max_queued: int | None = None) -> Self:
        """A view that sees only this owner's jobs, batches, files and sessions."""
        client = copy.copy(self)
        client._core = self._core.scoped(owner, max_queued)
        return client

    async def run(
        self, job: Job | str, /, *, timeout: float | None = None, **fields: Any
    ) -> Result:
        """Submit a job, or code with fields of `Job`, and wait for its result."""
        return await (await self.submit(job, **fields)).result(timeout)

    async def submit(self, job: Job | str, /, **fields: Any) -> "AsyncHandle":
        """Queue a job, or code with fields of `Job`."""
        steps = submitting.submit(self._core, job, fields)
        return self.job(await self._run(steps))

    async def map(
        self, jobs: Iterable[Job | str], *, max_in_flight: int = 64, timeout: float | None = None
    ) -> AsyncGenerator[Result, None]:
        """Yield each job's result, in order."""
        window = JobWindow(self._core, jobs, max_in_flight)
        async with aclosing(self._drain(window, window.next_in_order, timeout)) as results:
            async for result in results:
                yield result

    def as_completed(
        self, jobs: Iterable[Job | str], *, max_in_flight: int = 64, timeout: float | None = None
    ) -> "AsyncResultStream":
        """As `map`, in the order in which the jobs end. More jobs can be added meanwhile."""
        return AsyncResultStream(self, JobWindow(self._core, jobs, max_in_flight), timeout)

    async def submit_batch(
        self,
        jobs: Iterable[Job | str],
        *,
        webhook_url: str | None = None,
        idempotency_key: str | None = None,
    ) -> "AsyncBatch":
        """Queue all these jobs, or none."""
        steps = submitting.submit_batch(self._core, jobs, webhook_url, idempotency_key)
        return self.batch(await self._run(steps))

    def session(
        self,
        runtime: str = "python",
        *,
        id: str | None = None,
        limits: Limits | None = None,
        idle_timeout_s: float = 3600,
        lifetime_s: float | None = None,
        metadata: dict[str, JsonValue] | None = None,
    ) -> AsyncSession:
        """A session, for `async with` or `await`. With `id`, one that any process opened."""
        options = SessionOptions(
            runtime=runtime,
            limits=limits or Limits(),
            idle_timeout_s=idle_timeout_s,
            lifetime_s=lifetime_s,
            metadata=metadata or {},
        )
        return AsyncSession(self._run, Attachment(self._core, id, options))

    def job(self, job_id: str) -> "AsyncHandle":
        """The handle of a job that any process submitted."""
        return AsyncHandle(self, str(job_id))

    def batch(self, batch_id: str) -> "AsyncBatch":
        """The handle of a batch that any process submitted."""
        return AsyncBatch(self, str(batch_id))

    async def jobs(
        self, status: Status | Sequence[Status] | None = None, *, limit: int | None = 100
    ) -> list[JobInfo]:
        """The latest jobs, newest first."""
        return await self._run(inspecting.list_jobs(status, limit))

    async def cancel(self, job_ids: Iterable[str]) -> int:
        """Cancel many jobs, and return how many had not ended."""
        ids = [job_ids] if isinstance(job_ids, str) else list(job_ids)
        return await self._run(jobs.cancel(ids))

    async def sessions(self) -> list[SessionInfo]:
        """The open sessions, oldest first."""
        return await self._run(sessions.list_all())

    async def upload(
        self,
        content: FileContent | Iterable[bytes] | AsyncIterable[bytes],
        name: str | None = None,
        *,
        ttl_s: float | None = None,
    ) -> StoredFile:
        """Store a file under a new id. Chunks are written as they come, by a thread of its own."""
        if not isinstance(content, AsyncIterable):
            return await self._run(storing.upload(self._core, content, name, ttl_s))
        with closing(Feed(content)) as feed:
            return await self._run(storing.upload(self._core, feed, name, ttl_s))

    async def file(self, file_id: str) -> File:
        """A stored file, or one that a job produced."""
        return await self._run(storing.find(self._core, str(file_id)))

    async def files(self, *, limit: int | None = 100) -> list[StoredFile]:
        """The latest files that this client's owner uploaded, newest first."""
        return await self._run(storing.list_files(self._core, limit))

    async def delete_file(self, file_id: str) -> None:
        """Delete a stored file. Jobs that have been given it keep their copy."""
        await self._run(storing.delete(str(file_id)))

    async def status(self) -> FleetStatus:
        """The workers, the queues, and the job that has waited longest."""
        return await self._run(inspecting.fleet_status())

    async def runtimes(self) -> dict[str, RuntimeInfo]:
        """The runtimes that jobs may name, with their defaults and ceilings."""
        return await self._run(inspecting.runtimes(self._core))

    async def webhook_secret(self) -> str:
        """The secret that webhooks are signed with."""
        return await self._run(fleet.webhook_secret(self._core.settings))

    async def close(self) -> None:
        """Drop the connections, and stop the embedded stack if there is one."""
        if self._core.owner:
            return
        await self._connection.close()
        if self._core.stack:
            await asyncio.to_thread(self._core.stack.stop)

    async def __aenter__(self) -> Self:
        await self._start_stack()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _without_output_text(self) -> Self:
        """A view whose results have only `stdout_bytes` and `stderr_bytes`, and empty text.

        For the HTTP server, which decodes output as it sends it. As a string, output can take four
        times its size, and decoding it all at once holds the GIL.
        """
        client = copy.copy(self)
        client._core = copy.copy(self._core)
        client._core.decodes_output = False
        return client

    async def _start_stack(self) -> None:
        if stack := self._core.stack:
            if not stack.started:
                await asyncio.to_thread(stack.start)
            stack.check()

    async def _drain(
        self,
        window: JobWindow,
        take: Callable[[Deadline], Operation[T | None]],
        timeout: float | None,
    ) -> AsyncGenerator[T, None]:
        """Yield what `take` gives until the window is empty, and cancel its jobs on leaving."""
        try:
            deadline = Deadline(timeout)
            while (item := await self._run(take(deadline), deadline)) is not None:
                yield item
                if not isinstance(item, JobUpdate) or item.type in ("finished", "error"):
                    deadline = Deadline(timeout)
        finally:
            await self._connection.run(window.cancel(keyed_too=False), 0, self._core.owner)

    async def _run(self, steps: Operation[T], deadline: Deadline | None = None) -> T:
        await self._start_stack()
        retry_for_s = deadline.retry_for_s if deadline else CALL_PATIENCE_S
        return await self._connection.run(steps, retry_for_s, self._core.owner)


class AsyncHandle:
    """`Handle` for asyncio."""

    def __init__(self, client: AsyncClient, job_id: str) -> None:
        self._client = client
        self.id = job_id

    async def result(self, timeout: float | None = None) -> Result:
        """Wait for the result. After `timeout` seconds, raise `WaitTimeout`; the job goes on."""
        deadline = Deadline(timeout)
        steps = waiting.result(self._client._core, self.id, deadline)
        return await self._client._run(steps, deadline)

    async def events(
        self, timeout: float | None = None, *, after: str | None = None
    ) -> AsyncIterator[Event]:
        """Every event from the start, or `after` the one of that id. The last is `finished`."""
        follower = Follower(self._client._core, self.id, timeout, after)
        while not follower.finished:
            for event in await self._client._run(follower.next_events(), follower.deadline):
                yield event
            await self._client._run(follower.check_deadline())

    async def status(self) -> Status:
        """The status now."""
        return await self._client._run(inspecting.status(self.id))

    async def info(self) -> JobInfo:
        """Where the job stands, why it waits, and how its webhook has fared."""
        return await self._client._run(inspecting.info(self.id))

    async def job(self) -> Job:
        """The job as it was queued, without its idempotency key and `start_within_s`."""
        return await self._client._run(recalling.recall(self._client._core, self.id))

    async def cancel(self) -> bool:
        """Stop the job. Returns False if it had already ended."""
        return await self._client._run(inspecting.cancel(self.id))

    async def retry(self) -> "AsyncHandle":
        """Submit an ended job again under a new id."""
        new_id = await self._client._run(submitting.retry(self._client._core, self.id))
        return self._client.job(new_id)

    def __repr__(self) -> str:
        return f"AsyncHandle({self.id!r})"


class AsyncBatch:
    """`Batch` for asyncio."""

    def __init__(self, client: AsyncClient, batch_id: str) -> None:
        self._client = client
        self.id = batch_id

    async def progress(self) -> BatchProgress:
        """How many jobs have ended, and how."""
        return await self._client._run(inspecting.batch_progress(self.id))

    async def wait(self, timeout: float | None = None) -> BatchProgress:
        """Wait until every job has ended. After `timeout` seconds, raise `WaitTimeout`."""
        deadline = Deadline(timeout)
        await self._client._run(waiting.batch_done(self._client._core, self.id, deadline), deadline)
        return await self.progress()

    async def handles(self) -> list[AsyncHandle]:
        """The jobs, in the order given."""
        return [self._client.job(id) for id in await self._client._run(jobs.batch_jobs(self.id))]

    async def results(self, timeout: float | None = None) -> AsyncIterator[Result]:
        """Each result, in the order given. `timeout` bounds the wait for each."""
        for handle in await self.handles():
            yield await handle.result(timeout)

    async def cancel(self) -> int:
        """Cancel every job that has not ended, and return how many that is."""
        return await self._client._run(inspecting.cancel_batch(self.id))

    def __repr__(self) -> str:
        return f"AsyncBatch({self.id!r})"


class AsyncResultStream:
    """`ResultStream` for asyncio."""

    def __init__(self, client: AsyncClient, window: JobWindow, timeout: float | None) -> None:
        self._client = client
        self._window = window
        self._timeout = timeout
        self._results = client._drain(window, window.next_completed, timeout)

    @property
    def max_in_flight(self) -> int:
        """The most jobs that are in flight at once. It may be changed at any time."""
        return self._window.max_in_flight

    @max_in_flight.setter
    def max_in_flight(self, count: int) -> None:
        self._window.max_in_flight = count

    def add(self, job: Job | str) -> None:
        """Add a job, which is submitted ahead of those that have not been read yet."""
        self._window.added.append(job)

    def updates(self) -> AsyncIterator[JobUpdate]:
        """All that happens to the jobs. Iterate over this or over the results, not both."""
        return self._client._drain(self._window, self._window.next_update, self._timeout)

    async def close(self) -> None:
        """Stop, and cancel the jobs in flight, except those with an idempotency key."""
        await self._stop(keyed_too=False)

    async def cancel(self) -> None:
        """Stop, and cancel every job in flight."""
        await self._stop(keyed_too=True)

    async def _stop(self, *, keyed_too: bool) -> None:
        await self._results.aclose()
        with suppress(SandpoolError):
            await self._client._run(self._window.cancel(keyed_too=keyed_too), Deadline(0))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        return await anext(self._results)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
