"""Drives many tasks through the queue, with a bounded number of jobs in flight."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

from sandpool import (
    Client,
    InvalidJob,
    Job,
    NotFound,
    QueueFull,
    Result,
    SandpoolError,
    WaitTimeout,
)

T = TypeVar("T")
Task = Generator[Job, Result, T]
"""Yields a job, and gets its result or its `InvalidJob`. So the rules themselves do no I/O."""
OnChange = Callable[[int, str], None]
"""Gets the number of finished tasks, and why nothing is running."""

_GLANCE_S = 0.1
_SURVEY_S = 2
_FEWEST_IN_FLIGHT, _MOST_IN_FLIGHT = 4, 512


def run_tasks(client: Client, tasks: Iterable[Task[T]], on_change: OnChange) -> list[T]:
    """Their values, in order. Any way of leaving early cancels the jobs in flight."""
    scheduler: _Scheduler[T] = _Scheduler(client, on_change)
    try:
        return scheduler.run(tasks)
    finally:
        scheduler.abandon()


class _Scheduler(Generic[T]):
    def __init__(self, client: Client, on_change: OnChange) -> None:
        self._client = client
        self._on_change = on_change
        self._in_flight: dict[str, tuple[int, Task[T]]] = {}
        self._values: dict[int, T] = {}
        self._room = self._room_for_jobs()
        self._surveyed_at = time.monotonic()
        self._waiting = ""

    def run(self, tasks: Iterable[Task[T]]) -> list[T]:
        self._report()
        for index, task in enumerate(tasks):
            self._advance(index, task, None)
            while len(self._in_flight) >= self._room:
                self._collect()
        while self._in_flight:
            self._collect()
        return [self._values[index] for index in sorted(self._values)]

    def abandon(self) -> None:
        if self._in_flight:
            with suppress(SandpoolError):
                self._client.cancel(self._in_flight)

    def _advance(self, index: int, task: Task[T], result: Result | None) -> None:
        try:
            job = next(task) if result is None else task.send(result)
            while True:
                try:
                    self._in_flight[self._submit(job)] = index, task
                    return
                except InvalidJob as error:
                    job = task.throw(error)
        except StopIteration as finished:
            self._values[index] = finished.value
        self._waiting = ""
        self._report()

    def _submit(self, job: Job) -> str:
        while True:
            try:
                return self._client.submit(job).id
            except QueueFull as full:
                self._on_change(len(self._values), str(full))
                time.sleep(min(full.retry_after_s, _SURVEY_S))

    def _collect(self) -> None:
        """Results are taken in any order, so that one slow student holds up nobody."""
        with suppress(WaitTimeout, NotFound):
            self._client.job(next(iter(self._in_flight))).result(_GLANCE_S)
        for job_id in list(self._in_flight):
            if result := self._result(job_id):
                self._advance(*self._in_flight.pop(job_id), result)
        if self._in_flight and time.monotonic() - self._surveyed_at > _SURVEY_S:
            self._survey()

    def _result(self, job_id: str) -> Result | None:
        handle = self._client.job(job_id)
        try:
            return None if handle.status() in ("queued", "running") else handle.result()
        except NotFound as error:
            return Result(status="failed", message=str(error))

    def _survey(self) -> None:
        self._surveyed_at, self._room = time.monotonic(), self._room_for_jobs()
        with suppress(NotFound):
            handles = [self._client.job(job_id) for job_id in self._in_flight]
            stalled = all(handle.status() == "queued" for handle in handles)
            self._waiting = handles[0].info().message if stalled else ""
        self._report()

    def _room_for_jobs(self) -> int:
        """Enough for every slot to find its next job waiting."""
        slots = sum(worker.slots for worker in self._client.status().workers)
        return min(max(_FEWEST_IN_FLIGHT, 3 * slots), _MOST_IN_FLIGHT)

    def _report(self) -> None:
        self._on_change(len(self._values), self._waiting)
