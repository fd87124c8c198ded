"""Replays a job's events, and goes on until its result."""

from collections.abc import Iterator
from functools import partial

from sandpool.client import waiting
from sandpool.client.core import ClientContext, Deadline
from sandpool.client.joining import PIECE_BYTES, OutputJoiner
from sandpool.client.resuming import Cursor
from sandpool.models.result import Event, Result
from sandpool.store import jobs, output
from sandpool.store.commands import Operation, Pause, ReadStream
from sandpool.store.records import StoredCase
from sandpool.store.results import ResultReader

_ENTRIES_PER_READ = 100


class Follower:
    """Whenever it starts, the output events of the last attempt add up to the result's output."""

    def __init__(
        self, core: ClientContext, job_id: str, timeout_s: float | None, after: str | None = None
    ) -> None:
        self.deadline = Deadline(timeout_s)
        self.finished = False
        self._core = core
        self._job_id = job_id
        self._cursor = Cursor(after)
        self._after: bytes | None = None
        self._ended = False
        self._unread: Iterator[Event] | None = None
        """Once the job has ended, the events that are still to be made from its result."""
        self._begin_attempt(0)

    def next_events(self) -> Operation[list[Event]]:
        """Wait a little for more events."""
        return self._cursor.unseen((yield from self._next_events()))

    def _next_events(self) -> Operation[list[Event]]:
        if self._unread:
            yield Pause(0)  # Lets an event loop run between the pieces of a large output.
            return self._next_piece(self._unread)
        if self._after is None:
            yield from jobs.read_job(self._job_id, "status")
            self._after = b"0-0"
            return [Event(type="queued")]  # Not stored, so that a queued job needs no stream.
        key = f"events:{self._job_id}"
        reply = yield ReadStream(key, self._after, _ENTRIES_PER_READ, self.deadline.slice_s)
        events: list[Event] = []
        for entry_id, entry in reply[0][1] if reply else ():
            self._after = entry_id
            events += yield from self._events_of(entry)
        if not reply:
            self._ended = "finished_at" in (yield from jobs.read_job(self._job_id, "finished_at"))
            yield from waiting.watch_stack(self._core)
        if self._ended:
            result = yield from waiting.result(self._core, self._job_id, self.deadline)
            self._unread = self._last_events(result)
            events += self._next_piece(self._unread)
        return events

    def check_deadline(self) -> Operation[None]:
        if not self._ended:
            yield from waiting.check_deadline(self._job_id, self.deadline)

    def _begin_attempt(self, attempt: int) -> None:
        self._attempt = attempt
        self._output = OutputJoiner(attempt, self._cursor.cuts(attempt))
        self._cases_seen = 0

    def _events_of(self, entry: dict[bytes, bytes]) -> Operation[list[Event]]:
        kind, events = entry[b"type"], []
        if kind == b"started":
            self._begin_attempt(int(entry[b"attempt"]))
            events = [Event(type="started", attempt=self._attempt)]
        elif kind == b"queued":
            events = [
                Event(type="queued", attempt=self._attempt, message=entry[b"message"].decode())
            ]
        elif kind == b"output":
            for chunk in output.unpack(entry[b"chunks"]):
                events += yield from self._news(*chunk)
        elif kind == b"finished":
            self._ended = True
        return events

    def _news(self, kind: output.Kind, offset: int, data: bytes) -> Operation[list[Event]]:
        """After a gap, the rest comes with the result."""
        if kind != "case":
            return self._output.add(kind, offset, data)
        if offset != self._cases_seen:
            return []
        self._cases_seen += 1
        stored = StoredCase.model_validate_json(data)
        read = partial(ResultReader.case, index=offset, case=stored)
        case = yield from waiting.read_stored(self._core, self._job_id, stored, read)
        return [Event(type="case", attempt=self._attempt, case=case)]

    def _next_piece(self, unread: Iterator[Event]) -> list[Event]:
        events, size_bytes = [], 0
        for event in unread:
            events.append(event)
            if (size_bytes := size_bytes + len(event.data)) >= PIECE_BYTES:
                return events
        self.finished = True
        return events

    def _last_events(self, result: Result) -> Iterator[Event]:
        yield from self._output.rest(result)
        for case in result.cases[self._cases_seen :]:
            yield Event(type="case", attempt=self._attempt, case=case)
        yield Event(type="finished", attempt=result.attempts, result=result)
