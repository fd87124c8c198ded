"""Replays a job's events, and goes on until its result."""

from collections.abc import Iterator

from sandpool.client import waiting
from sandpool.client.core import Core, Deadline
from sandpool.models.result import STREAMS, Event, Result, Stream, new_decoder
from sandpool.store import jobs, output
from sandpool.store.steps import ReadStream, Steps

_ENTRIES_PER_READ = 100


class Follower:
    """Whenever it starts, the output events of the last attempt add up to the result's output."""

    def __init__(self, core: Core, job_id: str, timeout_s: float | None) -> None:
        self.deadline = Deadline(timeout_s)
        self.finished = False
        self._core = core
        self._job_id = job_id
        self._after: bytes | None = None
        self._begin_attempt(0)

    def next_events(self) -> Steps[list[Event]]:
        """Wait a little for more events."""
        if self._after is None:
            yield from jobs.read_job(self._job_id, "status")
            self._after = b"0-0"
            return [Event(type="queued")]  # Not stored, so that a queued job needs no stream.
        key = f"events:{self._job_id}"
        reply = yield ReadStream(key, self._after, _ENTRIES_PER_READ, self.deadline.slice_s)
        events: list[Event] = []
        for entry_id, entry in reply[0][1] if reply else ():
            self._after = entry_id
            events += self._events_of(entry)
        if not reply:
            self.finished = "finished_at" in (yield from jobs.read_job(self._job_id, "finished_at"))
            yield from waiting.watch_stack(self._core)
        if self.finished:
            result = yield from waiting.result(self._core, self._job_id, self.deadline)
            return [*events, *self._last_events(result)]
        return events

    def check_deadline(self) -> Steps[None]:
        if not self.finished:
            yield from waiting.check_deadline(self._job_id, self.deadline)

    def _begin_attempt(self, attempt: int) -> None:
        self._attempt = attempt
        self._seen = dict.fromkeys(STREAMS, 0)
        self._decoders = {stream: new_decoder() for stream in STREAMS}

    def _events_of(self, entry: dict[bytes, bytes]) -> Iterator[Event]:
        kind = entry[b"type"]
        if kind == b"started":
            self._begin_attempt(int(entry[b"attempt"]))
            yield Event(type="started", attempt=self._attempt)
        elif kind == b"queued":
            yield Event(type="queued", attempt=self._attempt, message=entry[b"message"].decode())
        elif kind == b"output":
            for stream, offset, data in output.unpack(entry[b"chunks"]):
                if offset <= self._seen[stream]:  # After a gap, the rest comes with the result.
                    yield from self._output(stream, data[self._seen[stream] - offset :])
        elif kind == b"finished":
            self.finished = True

    def _last_events(self, result: Result) -> Iterator[Event]:
        seen = dict(self._seen)
        yield from self._output(
            "stdout", result.stdout_bytes[seen["stdout"] :], final=not result.stdout_truncated
        )
        yield from self._output(
            "stderr", result.stderr_bytes[seen["stderr"] :], final=not result.stderr_truncated
        )
        yield Event(type="finished", attempt=result.attempts, result=result)

    def _output(self, stream: Stream, data: bytes, final: bool = False) -> Iterator[Event]:
        self._seen[stream] += len(data)
        text = self._decoders[stream].decode(data, final)
        if data or text:
            yield Event(type="output", attempt=self._attempt, stream=stream, text=text, data=data)
