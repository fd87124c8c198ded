"""The frames between a worker and a supervisor. Every frame from a container is untrusted.

A frame is one byte of kind, four of length, then the payload. The other side of this is
sandbox_image/supervisor/channel.py. After one READY, each step goes:

    worker      (FILE DATA*)*  RUN  STDIN*  KILL?
    supervisor  BEGUN  (STDOUT | STDERR | FED | NOTICE)*  EXIT  (FILE DATA* | OMITTED)*  DONE

NO_COMMAND is the whole answer if the image lacks the step's command. Between steps,
(FILE DATA*)* SAVE makes a checkpoint and RESET returns to it. READY answers each. A RUN can ask for
that RESET itself. Before any file, LOAD has the supervisor import modules, and gets no answer.
"""

import json
import struct
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

RUN, STDIN, KILL, SAVE, RESET, LOAD = (bytes([kind]) for kind in b"RIKVWL")
READY, BEGUN, NO_COMMAND = (bytes([kind]) for kind in b"YBN")
STDOUT, STDERR, FED, NOTICE, EXIT, OMITTED, DONE = (bytes([kind]) for kind in b"OEATXSZ")
FILE, DATA = b"F", b"D"

CHUNK_BYTES = 64 * 1024
"""The largest payload that a supervisor may send."""
_HEADER = struct.Struct(">cI")


class BrokenChannel(Exception):
    """The container has ended, fallen silent, or sent something that a supervisor never would."""


class Silence(BrokenChannel):
    """A deadline passed while the container lived. It, or the link to it, may be stuck."""


def encode(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def encode_json(kind: bytes, **fields: object) -> bytes:
    return encode(kind, json.dumps(fields).encode())


class Splitter:
    """Cuts a byte stream into frames, holding at most one beyond what it was last fed."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> tuple[bytes, bytes] | None:
        if len(self._buffer) < _HEADER.size:
            return None
        kind, length = _HEADER.unpack_from(self._buffer)
        if length > CHUNK_BYTES:
            raise BrokenChannel("it sent an oversized frame")
        end = _HEADER.size + length
        if len(self._buffer) < end:
            return None
        payload = bytes(self._buffer[_HEADER.size : end])
        del self._buffer[:end]
        return kind, payload


def _any_text(value: object) -> str:
    """Unlike pydantic's `str`, this takes the surrogates that stand for a file name's bad bytes."""
    if not isinstance(value, str):
        raise ValueError("not text")
    return value


_Count = Annotated[int, Field(ge=0, le=2**62)]
_Seconds = Annotated[float, Field(ge=0, le=1e7)]
_Text = Annotated[str, PlainValidator(_any_text)]


class _Payload(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)


class Memory(_Payload):
    """READY and DONE."""

    held_bytes: _Count


class Notice(_Payload):
    """What the worker must know of a running step, should the container die or fall silent."""

    stalled_s: _Seconds = 0
    """For how long the program has been held up, which puts off its deadline."""
    memory_full: bool = False
    """Whether the container is near its own memory limit."""


class Exit(Notice):
    exit_code: Annotated[int, Field(ge=0, le=255)] | None
    signal: Annotated[int, Field(ge=1, le=64)] | None
    stopped_for: Literal["request", "cpu", "timeout", "memory", "stall"] | None
    wall_s: _Seconds
    cpu_s: _Seconds
    peak_kb: _Count
    memory_kills: _Count
    """OOM kills at the container's own limit."""
    host_memory_kills: _Count = 0
    """OOM kills because the host, or a parent cgroup, ran out."""
    refused_forks: _Count
    disk_full: bool
    state_lost: bool = False


class FileHeader(_Payload):
    path: _Text
    size: _Count


class Omission(_Payload):
    path: _Text
    reason: Literal["link", "special", "depth", "count", "size"]


_P = TypeVar("_P", bound=_Payload)


def parse(shape: type[_P], payload: bytes) -> _P:
    try:
        return shape.model_validate(json.loads(payload))
    except (ValueError, RecursionError):
        raise BrokenChannel("it sent a malformed frame") from None


def printable(text: str, most: int = 300) -> str:
    """Text from a container, made fit for a message."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:most])
