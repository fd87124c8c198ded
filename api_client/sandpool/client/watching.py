"""Waits on many jobs at once."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from sandpool.client import waiting
from sandpool.client.core import ClientContext, Deadline
from sandpool.client.reasons import why_waiting
from sandpool.errors import NotFound
from sandpool.models.result import CaseResult, Result
from sandpool.store import jobs, output
from sandpool.store.commands import Operation, ReadStream
from sandpool.store.records import StoredCase
from sandpool.store.results import ResultReader

_ENTRIES_PER_STREAM = 10

JobChange = tuple[str, CaseResult | Result | NotFound]


@dataclass
class _Position:
    """How far a watcher has read one job's stream."""

    after: bytes = b"0-0"
    cases_seen: int = 0
    running: bool = False


class JobWatcher:
    """Waits on the event streams of many jobs with one blocking read."""

    def __init__(self, core: ClientContext) -> None:
        self._core = core
        self._positions: dict[str, _Position] = {}
        self._changes: deque[JobChange] = deque()
        self._ended: deque[str] = deque()

    def next_change(self, ids: Sequence[str], deadline: Deadline) -> Operation[JobChange | None]:
        """The next case or job to end, or None after a second. Each case comes once."""
        until = time.monotonic() + deadline.slice_s
        while not (self._changes or self._ended):
            yield from self._read(ids, until - time.monotonic())
            if not (self._changes or self._ended) and time.monotonic() >= until:
                yield from self._check_records(ids)
                break
        if self._ended and not self._changes:
            yield from self._load_result(self._ended.popleft(), deadline)
        return self._changes.popleft() if self._changes else None

    def why_stalled(self) -> Operation[str]:
        """Why the oldest job has not started, if no other is running."""
        if any(position.running for position in self._positions.values()):
            return ""
        return (yield from why_waiting(next(iter(self._positions))))

    def _read(self, ids: Sequence[str], wait_s: float) -> Operation[None]:
        self._positions = {id: self._positions.get(id) or _Position() for id in ids}
        first, *others = ((f"events:{id}", each.after) for id, each in self._positions.items())
        reply = yield ReadStream(*first, _ENTRIES_PER_STREAM, wait_s, tuple(others))
        ended = []
        for key, entries in reply or ():
            job_id = key.decode().rpartition(":")[2]
            position = self._positions[job_id]
            for position.after, entry in entries:
                if entry[b"type"] == b"output":
                    yield from self._take_cases(job_id, entry[b"chunks"])
                elif entry[b"type"] == b"finished":
                    ended.append((int(position.after.split(b"-")[0]), job_id))
                else:
                    position.running = entry[b"type"] == b"started"
        # An entry's id begins with its time.
        self._ended.extend(job_id for _, job_id in sorted(ended, key=lambda each: each[0]))

    def _take_cases(self, job_id: str, chunks: bytes) -> Operation[None]:
        position = self._positions[job_id]
        for kind, index, data in output.unpack(chunks):
            if kind == "case" and index == position.cases_seen:
                stored = StoredCase.model_validate_json(data)
                read = partial(ResultReader.case, index=index, case=stored)
                case = yield from waiting.read_stored(self._core, job_id, stored, read)
                self._changes.append((job_id, case))
                position.cases_seen += 1

    def _check_records(self, ids: Sequence[str]) -> Operation[None]:
        """A job that Redis has lost never gets an event. The oldest one stands for all."""
        yield from waiting.watch_stack(self._core)
        (oldest,) = yield from jobs.read_jobs(ids[:1], "status")
        if oldest.get("status") not in ("queued", "running"):
            watched = list(self._positions)
            records = yield from jobs.read_jobs(watched, "status")
            for job_id, record in zip(watched, records, strict=True):
                if record.get("status") not in ("queued", "running"):
                    self._ended.append(job_id)

    def _load_result(self, job_id: str, deadline: Deadline) -> Operation[None]:
        cases_seen = self._positions.pop(job_id).cases_seen
        try:
            result = yield from waiting.result(self._core, job_id, deadline)
        except NotFound as error:
            self._changes.append((job_id, error))
        else:
            self._changes.extend((job_id, case) for case in result.cases[cases_seen:])
            self._changes.append((job_id, result))
