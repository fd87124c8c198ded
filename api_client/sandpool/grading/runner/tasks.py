"""Runs grading tasks, which are generators of jobs, through `Client.as_completed`."""

import secrets
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TypeVar

from sandpool import Client, InvalidJob, Job, JobUpdate, Result

T = TypeVar("T")
Task = Generator[Job, Result, T]
"""Yields a job, and is sent its result or thrown its `InvalidJob`, so it does no I/O itself."""

_RESIZE_EVERY_S = 2
_MIN_IN_FLIGHT, _MAX_IN_FLIGHT = 4, 512


def run_tasks(
    client: Client, tasks: Iterable[Task[T]], on_progress: Callable[[int, str], None]
) -> list[T]:
    """Return the tasks' values, in order. Any early exit cancels the jobs in flight.

    `on_progress` gets the number of finished tasks, and the reason if no job is running.
    """
    values: dict[int, T] = {}
    suspended: dict[int, tuple[int, Task[T]]] = {}

    def advance(index: int, task: Task[T], resume: Callable[[], Job]) -> Job | None:
        try:
            # The key lets `cancel` find a job whose submission was interrupted.
            job = resume().model_copy(update={"idempotency_key": f"grade-{secrets.token_hex(16)}"})
        except StopIteration as finished:
            values[index] = finished.value
            on_progress(len(values), "")
            return None
        suspended[id(job)] = index, task
        return job

    on_progress(0, "")
    first_jobs = (advance(index, task, task.__next__) for index, task in enumerate(tasks))
    stream = client.as_completed(filter(None, first_jobs), max_in_flight=_window_size(client))
    resized_at = time.monotonic()
    try:
        for update in stream.updates():
            if update.type == "waiting":
                on_progress(len(values), update.message)
            elif update.type in ("finished", "error"):
                index, task = suspended.pop(id(update.job))
                if job := advance(index, task, partial(_resume, task, update)):
                    stream.add(job)
            if time.monotonic() - resized_at > _RESIZE_EVERY_S:
                stream.max_in_flight, resized_at = _window_size(client), time.monotonic()
    finally:
        stream.cancel()
    return [values[index] for index in sorted(values)]


def _resume(task: Task[T], update: JobUpdate) -> Job:
    if isinstance(update.error, InvalidJob):
        return task.throw(update.error)
    return task.send(update.result or Result(status="failed", message=str(update.error)))


def _window_size(client: Client) -> int:
    """Enough jobs in flight for every slot to find its next one waiting."""
    slots = sum(worker.slots for worker in client.status().workers)
    return min(max(_MIN_IN_FLIGHT, 3 * slots), _MAX_IN_FLIGHT)
