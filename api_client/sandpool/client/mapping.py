"""Runs a stream of jobs, with a bounded number in flight."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from sandpool.client import submitting, waiting
from sandpool.client.core import ClientContext, Deadline
from sandpool.errors import InvalidJob, QueueFull, SandpoolError
from sandpool.models.job import Job
from sandpool.models.result import Result
from sandpool.store import jobs
from sandpool.store.commands import Operation, Pause


class Mapper:
    def __init__(self, core: ClientContext, given: Iterable[Job | str], max_in_flight: int) -> None:
        if isinstance(given, str | Job):
            raise InvalidJob("`map` takes a list of jobs; put this one in a list, or use `run`.")
        if max_in_flight < 1:
            raise InvalidJob("max_in_flight must be at least 1.")
        self._core = core
        self._unsent = (submitting.as_job(job, {}) for job in given)
        self._max_in_flight = max_in_flight
        self._next: Job | None = None
        self._in_flight: deque[tuple[str, bool]] = deque()
        self._error: Exception | None = None

    def next_result(self, deadline: Deadline) -> Operation[Result | None]:
        """The next result in order. A bad job raises only after those before it have come back."""
        if self._error is None:
            try:
                yield from self._fill(deadline)
            except Exception as error:
                self._error = error
        if self._in_flight:
            result = yield from waiting.result(self._core, self._in_flight[0][0], deadline)
            self._in_flight.popleft()
            return result
        if self._error:
            raise self._error
        return None

    def abandon(self) -> Operation[None]:
        """Cancel the jobs whose results nobody can ask for any longer."""
        with suppress(SandpoolError):
            yield from jobs.cancel([job_id for job_id, keyed in self._in_flight if not keyed])

    def _fill(self, deadline: Deadline) -> Operation[None]:
        while len(self._in_flight) < self._max_in_flight:
            self._next = self._next or next(self._unsent, None)
            if self._next is None:
                return
            try:
                job_id = yield from submitting.submit(self._core, self._next)
            except QueueFull:
                if self._in_flight:
                    return
                if deadline.passed:
                    raise
                yield Pause(max(0, deadline.slice_s))
            else:
                self._in_flight.append((job_id, self._next.idempotency_key is not None))
                self._next = None
