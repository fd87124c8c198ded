"""The frame protocol between a worker and a supervisor. Every frame received is untrusted.

A frame is one byte of kind, four of length, then the payload. The other end is in
sandbox_image/supervisor/. After one READY, each step goes:

    worker      (FILE DATA*)*  RUN  STDIN*  KILL?
    supervisor  BEGUN  (STDOUT | STDERR | RICH | FED | NOTICE)*  EXIT  (FILE DATA* | OMITTED)*  DONE

RUN says what kind of input the program gets. All of a `file` comes before BEGUN. A `pipe` is fed as
the program runs, and FED makes room for more. So is `live` input, which an empty STDIN ends.

A step that is one side of a dialogue has live input, and PULSE frames. The checker's supervisor
says several times a second whether the checker is busy, which the worker passes on to the
program's. The worker also tells each that the other side has ended, and whether it failed.

NO_COMMAND is the whole answer if the image lacks the step's command. Between steps,
(FILE DATA*)* SAVE makes a checkpoint and RESET returns to it. READY answers each. SAVE may name a
Python script to compile once, and a RUN can ask for the RESET itself. Before any file, LOAD has the
supervisor import modules, and gets no answer. Nor does BALLOON, between steps, which says how much
of the container's memory to keep from them.

Only a session has RICH, which carries a Python call's value, exception and displays. After its
first step it may also have lanes, at any time. OPEN_LANE gives a new lane's id, of four bytes. A
LANE frame, either way, is that id and a piece of the lane's own stream of frames, which holds one
step up to its EXIT. One with the id alone closes the lane.
"""

import json
import os
import select
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from sandpool_worker.sandbox.engine import Container

RUN, STDIN, KILL, SAVE, RESET, LOAD, BALLOON, OPEN_LANE = (bytes([kind]) for kind in b"RIKVWLMG")
READY, BEGUN, NO_COMMAND = (bytes([kind]) for kind in b"YBN")
STDOUT, STDERR, RICH, FED, NOTICE, EXIT, OMITTED, DONE = (bytes([kind]) for kind in b"OEJATXSZ")
FILE, DATA, LANE, PULSE = b"F", b"D", b"H", b"P"

CHUNK_BYTES = 64 * 1024
"""The largest payload that a supervisor may send."""
_HEADER = struct.Struct(">cI")


class BrokenChannel(Exception):
    """The container has ended, stopped answering, or broken the protocol."""


class ChannelTimeout(BrokenChannel):
    """A deadline passed while the container lived. It, or its connection, may be stuck."""


def encode(kind: bytes, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


def encode_json(kind: bytes, **fields: object) -> bytes:
    return encode(kind, json.dumps(fields).encode())


def split_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces that fit a frame."""
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK_BYTES):
            yield chunk[start : start + CHUNK_BYTES]


def take_frame(buffer: bytearray) -> tuple[bytes, bytes] | None:
    """Remove the first frame, if it is whole, and return its kind and payload."""
    if len(buffer) < _HEADER.size:
        return None
    kind, length = _HEADER.unpack_from(buffer)
    if length > CHUNK_BYTES:
        raise BrokenChannel("it sent an oversized frame")
    end = _HEADER.size + length
    if len(buffer) < end:
        return None
    payload = bytes(buffer[_HEADER.size : end])
    del buffer[:end]
    return kind, payload


class FrameChannel:
    """Sends and reads one container's frames. It buffers at most one frame beyond its last read."""

    def __init__(self, container: Container, clock: Callable[[], float]) -> None:
        self.container = container
        self.now = clock
        self._buffer = bytearray()

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        self.container.send(encode(kind, payload))

    def poll(self, timeout_s: float) -> tuple[bytes, bytes] | None:
        """The next frame's kind and payload, or None if one read did not complete it."""
        if frame := self.take_buffered():
            return frame
        self._buffer += self.container.receive(timeout_s)
        return self.take_buffered()

    def take_buffered(self) -> tuple[bytes, bytes] | None:
        """The next frame, if an earlier read has completed it."""
        return take_frame(self._buffer)

    @property
    def buffered_bytes(self) -> int:
        """What has been read, and not yet returned as a frame."""
        return len(self._buffer)

    def poll_until_woken(self, timeout_s: float, pipe: int) -> tuple[bytes, bytes] | None:
        """As `poll`, but a byte on `pipe` ends the wait, and is dropped."""
        buffered_bytes = len(self._buffer)
        if (frame := self.poll(0)) or len(self._buffer) > buffered_bytes:
            return frame
        readable = select.poll()
        for fd in (self.container.fileno(), pipe):
            readable.register(fd, select.POLLIN)
        if pipe in dict(readable.poll(timeout_s * 1000)):
            os.read(pipe, CHUNK_BYTES)
        return None

    def expect(self, kinds: tuple[bytes, ...], timeout_s: float) -> tuple[bytes, bytes]:
        """The next frame, which must be of one of these kinds and come in time."""
        deadline = self.now() + timeout_s
        while (left_s := deadline - self.now()) > 0:
            if frame := self.poll(min(left_s, 1)):
                if frame[0] not in kinds:
                    raise BrokenChannel("it sent a frame out of turn")
                return frame
        raise ChannelTimeout("it stopped answering")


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


class MemoryReport(_Payload):
    """The payload of READY and DONE: the memory in use between steps."""

    held_bytes: _Count


class Notice(_Payload):
    """A running step's state, sent in case the container then dies or stops answering."""

    stalled_s: _Seconds = 0
    """For how long the program has been held up, which extends its deadline."""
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
    input_ended: bool = False


class FileHeader(_Payload):
    path: _Text
    size: _Count


class Omission(_Payload):
    path: _Text
    reason: Literal["link", "special", "depth", "count", "size"]


_P = TypeVar("_P", bound=_Payload)


def parse(model: type[_P], payload: bytes) -> _P:
    try:
        return model.model_validate(json.loads(payload))
    except (ValueError, RecursionError):
        raise BrokenChannel("it sent a malformed frame") from None
