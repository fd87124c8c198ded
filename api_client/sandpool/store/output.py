"""Live output in a job's event stream: pieces of both streams, in order, packed into one entry."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sandpool.models.result import STREAMS, Stream

_HEADER = struct.Struct(">BQI")


class Chunk(NamedTuple):
    stream: Stream
    offset: int
    """Where `data` starts in its stream. By this a reader notices a piece twice, or missing."""
    data: bytes


def pack(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(
        _HEADER.pack(STREAMS.index(stream), offset, len(data)) + data
        for stream, offset, data in chunks
    )


def unpack(packed: bytes) -> Iterator[Chunk]:
    at = 0
    while at < len(packed):
        stream, offset, length = _HEADER.unpack_from(packed, at)
        at += _HEADER.size + length
        yield Chunk(STREAMS[stream], offset, packed[at - length : at])
