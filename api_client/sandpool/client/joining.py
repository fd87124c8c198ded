"""Joins live output and a result into output events that add up to exactly the result's."""

from collections.abc import Iterator, Mapping

from sandpool.formatting import KIB
from sandpool.models.result import STREAMS, Event, RunResult, Stream, new_decoder

PIECE_BYTES = 256 * KIB
"""The most output in one event that is made from a result."""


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

    def rest(self, result: RunResult) -> Iterator[Event]:
        """What did not come live. Each event is made on demand, so output is not held twice."""
        yield from self._rest_of("stdout", result.stdout_bytes, result.stdout_truncated)
        yield from self._rest_of("stderr", result.stderr_bytes, result.stderr_truncated)

    def _rest_of(self, stream: Stream, data: bytes, truncated: bool) -> Iterator[Event]:
        for start in range(self._seen[stream], len(data), PIECE_BYTES):
            yield from self._events(stream, data[start : start + PIECE_BYTES])
        yield from self._event(stream, b"", final=not truncated)

    def _events(self, stream: Stream, data: bytes) -> Iterator[Event]:
        before_cut = max(0, self._cuts.get(stream, 0) - self._seen[stream])
        yield from self._event(stream, data[:before_cut])
        yield from self._event(stream, data[before_cut:])

    def _event(self, stream: Stream, data: bytes, final: bool = False) -> Iterator[Event]:
        self._seen[stream] += len(data)
        text = self._decoders[stream].decode(data, final)
        if data or text:
            yield Event(type="output", attempt=self.attempt, stream=stream, text=text, data=data)
