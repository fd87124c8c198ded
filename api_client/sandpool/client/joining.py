"""Joins live output and a result into output events that add up to exactly the result's."""

from collections.abc import Iterator, Mapping

from sandpool.models.result import STREAMS, Event, RunResult, Stream, new_decoder


class OutputJoiner:
    def __init__(self, attempt: int, cuts: Mapping[Stream, int] | None = None) -> None:
        self.attempt = attempt
        self._cuts = cuts or {}
        self._seen = dict.fromkeys(STREAMS, 0)
        self._decoders = {stream: new_decoder() for stream in STREAMS}

    def add(self, stream: Stream, offset: int, data: bytes) -> list[Event]:
        """A repeat is dropped. After a gap, the rest comes with the result."""
        seen = self._seen[stream]
        return list(self._events(stream, data[seen - offset :])) if offset <= seen else []

    def rest(self, result: RunResult) -> list[Event]:
        stdout = result.stdout_bytes[self._seen["stdout"] :]
        stderr = result.stderr_bytes[self._seen["stderr"] :]
        return [
            *self._events("stdout", stdout, final=not result.stdout_truncated),
            *self._events("stderr", stderr, final=not result.stderr_truncated),
        ]

    def _events(self, stream: Stream, data: bytes, final: bool = False) -> Iterator[Event]:
        before_cut = max(0, self._cuts.get(stream, 0) - self._seen[stream])
        yield from self._event(stream, data[:before_cut])
        yield from self._event(stream, data[before_cut:])
        yield from self._event(stream, b"", final)

    def _event(self, stream: Stream, data: bytes, final: bool = False) -> Iterator[Event]:
        self._seen[stream] += len(data)
        text = self._decoders[stream].decode(data, final)
        if data or text:
            yield Event(type="output", attempt=self.attempt, stream=stream, text=text, data=data)
