"""Waiting for results: of one job, of a batch, or of many jobs at once."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from sandpool.errors import NotFound, WaitTimeout
from sandpool.models.result import Result
from sandpool.store import jobs, output
from sandpool.store.commands import Operation, ReadStream
from sandpool.store.results import RESULT_FIELDS
from sandpool.transport.base import Deadline, JobChange
from sandpool.transport.redis.context import RedisContext
from sandpool.transport.redis.status import why_waiting

_ENTRIES_PER_STREAM = 10


class ResultVerbs(RedisContext):
    def result(self, job_id: str, deadline: Deadline) -> Operation[Result]:
        while True:
            record, last_event = yield from jobs.poll(job_id, RESULT_FIELDS)
            if "finished_at" in record:
                return (yield from self.load_result(job_id, record))
            yield from check_deadline(job_id, deadline)
            if not (yield ReadStream(f"events:{job_id}", last_event, 1, deadline.slice_s)):
                yield from self.on_idle()

    def wait_for_batch(self, batch_id: str, deadline: Deadline) -> Operation[None]:
        while "finished_at" not in (batch := (yield from jobs.read_batch(batch_id))):
            if deadline.passed:
                raise WaitTimeout(
                    f"After {deadline.timeout_s:g} s, {batch['finished']} of the {batch['total']} "
                    f"jobs of batch {batch_id} have ended. The rest go on; wait again, or cancel "
                    "them."
                )
            if not (yield ReadStream(f"batch-done:{batch_id}", b"0-0", 1, deadline.slice_s)):
                yield from self.on_idle()

    def watcher(self) -> "RedisJobWatcher":
        return RedisJobWatcher(self)


def check_deadline(job_id: str, deadline: Deadline) -> Operation[None]:
    """If the deadline has passed and the job has not ended, raise `WaitTimeout` with the reason."""
    if not deadline.passed:
        return
    job = yield from jobs.read_job(job_id, "status worker")
    start = f"After {deadline.timeout_s:g} s, job {job_id} is still {job['status']}"
    if job["status"] == "running":
        raise WaitTimeout(f"{start}, on {job['worker']}. It goes on; wait again, or cancel it.")
    if job["status"] == "queued":
        raise WaitTimeout(f"{start}. {(yield from why_waiting(job_id))}")


@dataclass
class _Position:
    """How far a watcher has read one job's event stream."""

    after: bytes = b"0-0"
    cases_seen: int = 0
    running: bool = False


class RedisJobWatcher:
    """A `JobWatcher` that waits on the event streams of all its jobs with one blocking XREAD."""

    def __init__(self, transport: ResultVerbs) -> None:
        self._transport = transport
        self._positions: dict[str, _Position] = {}
        self._changes: deque[JobChange] = deque()
        self._ended: deque[str] = deque()
        """Jobs whose results are loaded one at a time, as they are asked for."""

    def next_change(
        self, job_ids: Iterable[str], deadline: Deadline, *, cases: bool
    ) -> Operation[JobChange | None]:
        if not (self._changes or self._ended):
            self._positions = {id: self._positions.get(id) or _Position() for id in job_ids}
            yield from self._wait(deadline, cases)
        if self._ended and not self._changes:
            job_id = self._ended.popleft()
            cases_seen = self._positions.pop(job_id).cases_seen
            try:
                result = yield from self._transport.result(job_id, deadline)
            except NotFound as error:
                return job_id, error
            unseen = result.cases[cases_seen:] if cases else []
            self._changes.extend((job_id, each) for each in unseen)
            self._changes.append((job_id, result))
        return self._changes.popleft() if self._changes else None

    def why_stalled(self) -> Operation[str]:
        if any(position.running for position in self._positions.values()):
            return ""
        return (yield from why_waiting(next(iter(self._positions))))

    def _wait(self, deadline: Deadline, cases: bool) -> Operation[None]:
        until = time.monotonic() + deadline.slice_s
        while True:
            yield from self._read(until - time.monotonic(), cases)
            if self._changes or self._ended:
                return
            if time.monotonic() >= until:
                break
        yield from self._transport.on_idle()
        # A job that Redis has lost never gets an event. Check the oldest, and all if it is lost.
        job_ids = list(self._positions)
        if (yield from _ended_or_lost(job_ids[:1])):
            self._ended += yield from _ended_or_lost(job_ids)
        else:
            yield from check_deadline(job_ids[0], deadline)

    def _read(self, wait_s: float, cases: bool) -> Operation[None]:
        first, *others = ((f"events:{id}", each.after) for id, each in self._positions.items())
        reply = yield ReadStream(*first, _ENTRIES_PER_STREAM, wait_s, tuple(others))
        ended_at_ms = {}
        for key, entries in reply or ():
            job_id = key.decode().rpartition(":")[2]
            position = self._positions[job_id]
            for position.after, entry in entries:
                if entry[b"type"] == b"finished":
                    ended_at_ms[job_id] = int(position.after.split(b"-")[0])
                elif entry[b"type"] != b"output":
                    position.running = entry[b"type"] == b"started"
                elif cases:
                    yield from self._take_cases(job_id, position, entry[b"chunks"])
        self._ended += sorted(ended_at_ms, key=ended_at_ms.__getitem__)

    def _take_cases(self, job_id: str, position: _Position, chunks: bytes) -> Operation[None]:
        """Each case is reported once, even if the job is attempted again."""
        for kind, index, data in output.unpack(chunks):
            if kind == "case" and index == position.cases_seen:
                case = yield from self._transport.load_case(job_id, index, data)
                self._changes.append((job_id, case))
                position.cases_seen += 1


def _ended_or_lost(job_ids: list[str]) -> Operation[list[str]]:
    """Those of the jobs that have ended, or that Redis no longer has."""
    pairs = zip(job_ids, (yield from jobs.read_jobs(job_ids, "status")), strict=True)
    return [id for id, record in pairs if record.get("status") not in ("queued", "running")]
