"""Packs a running job's output and finished cases into entries of its event stream."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from sandpool.store.records import StoredRun, blob_arguments, to_json

Kind = Literal["stdout", "stderr", "case"]

_KINDS: tuple[Kind, ...] = get_args(Kind)
_HEADER = struct.Struct(">BQI")


class Chunk(NamedTuple):
    """A piece of output, or one `StoredCase` as JSON."""

    kind: Kind
    offset: int
    """Where it starts in its stream, or the case's index. A reader notices repeats and gaps."""
    data: bytes


def pack(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(
        _HEADER.pack(_KINDS.index(kind), offset, len(data)) + data for kind, offset, data in chunks
    )


def result_arguments(run: StoredRun, unsent: Iterable[Chunk], cpu_s: float) -> dict[str, Any]:
    """The script arguments that store the result of a job or of a session's call."""
    return {
        "result": to_json(run),
        **blob_arguments(run.blob_sizes),
        "cpu_us": round(cpu_s * 1e6),
        "keep_output": run.interleaves,
        "last_output": pack(unsent) if run.interleaves else b"",
    }


def unpack(packed: bytes) -> Iterator[Chunk]:
    at = 0
    while at < len(packed):
        kind, offset, length = _HEADER.unpack_from(packed, at)
        at += _HEADER.size + length
        yield Chunk(_KINDS[kind], offset, packed[at - length : at])
