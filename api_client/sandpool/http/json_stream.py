"""Encodes JSON piece by piece, so that a large reply needs little memory and no long pause."""

import asyncio
import base64
import codecs
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_jsonable_python

from sandpool.formatting import KIB
from sandpool.models.result import RunResult, new_decoder, output_text

WINDOW = 48 * KIB
"""Bytes or characters that are handled at once. A multiple of 3, so base64 needs no padding."""
_LONGEST_CHARACTER_BYTES = 4


@dataclass(frozen=True)
class Output:
    """A program's bytes, to be read as UTF-8 with U+FFFD for each bad byte."""

    data: bytes | memoryview
    truncated: bool = False
    """If so, an incomplete last character is dropped."""


class Text:
    """A lazy string, made of parts that are decoded a window at a time as it is sent."""

    def __init__(self, *parts: str | Output) -> None:
        self._parts = parts

    @classmethod
    def stdout_of(cls, run: RunResult) -> Self:
        return cls(Output(run.stdout_bytes, run.stdout_truncated))

    @classmethod
    def stderr_of(cls, run: RunResult) -> Self:
        return cls(Output(run.stderr_bytes, run.stderr_truncated))

    def __add__(self, other: "Text | str") -> "Text":
        return Text(*self._parts, *([other] if isinstance(other, str) else other._parts))

    def __bool__(self) -> bool:
        return bool(self.last_character())

    def last_character(self) -> str:
        """The empty string if there is none. Only the end is decoded."""
        for part in reversed(self._parts):
            if isinstance(part, Output):
                end = bytes(part.data[-2 * _LONGEST_CHARACTER_BYTES :])
                part = output_text(end, part.truncated)
            if part:
                return part[-1]
        return ""

    def count_characters(self) -> int:
        """Decodes all of it, so call this in a thread."""
        return sum(map(len, self.windows()))

    def windows(self) -> Iterator[str]:
        """Short strings that add up to the text."""
        for part in self._parts:
            if isinstance(part, str):
                yield from (part[at : at + WINDOW] for at in range(0, len(part), WINDOW))
            else:
                decoder = new_decoder()
                yield from map(decoder.decode, _windows(part.data))
                yield decoder.decode(b"", final=not part.truncated)


class Transcript:
    """Output that was streamed, kept for a final event that repeats all of it."""

    def __init__(self) -> None:
        self.length = 0
        """In characters."""
        self._parts: list[str | Output] = []

    def add(self, text: str, data: bytes = b"") -> None:
        """Append `text`, stored as `data` if equal, since a str can be 4 times larger."""
        self.length += len(text)
        self._parts.append(Output(data) if output_text(data, truncated=False) == text else text)

    @property
    def text(self) -> Text:
        return Text(*self._parts)


@dataclass(frozen=True)
class Base64Bytes:
    """Bytes that become a base64 string in a reply."""

    data: bytes
    null_if_utf8: bool = False


def utf8_lengths(data: bytes) -> Iterator[int]:
    """The number of characters in each window. Raises UnicodeDecodeError at a bad byte."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for number, window in enumerate(_windows(data), 1):
        yield len(decoder.decode(window, final=number * WINDOW >= len(data)))


def _windows(data: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(data[at : at + WINDOW]) for at in range(0, len(data), WINDOW))


_CHUNK_BYTES = 64 * KIB
_PAUSE = ""
"""A piece that ends its chunk early, so that the event loop runs during long work."""

# In ASCII, because some clients break lines at U+2028 and U+2029.
_encode = json.JSONEncoder(separators=(",", ":"), default=to_jsonable_python).encode


def json_pieces(value: object) -> Iterator[str]:
    """Short strings that add up to the JSON of `value`, which must not change meanwhile.

    It takes plain values, small models, `Text` and `Base64Bytes`. An iterator becomes an array.
    """
    if isinstance(value, dict):
        yield "{"
        for index, (name, item) in enumerate(value.items()):
            yield f"{',' if index else ''}{_encode(str(name))}:"
            yield from json_pieces(item)
        yield "}"
    elif isinstance(value, list | tuple | Iterator):
        yield "["
        for index, item in enumerate(value):
            if index:
                yield ","
            yield from json_pieces(item)
        yield "]"
    elif isinstance(value, Text):
        yield '"'
        yield from (_encode(window)[1:-1] for window in value.windows() if window)
        yield '"'
    elif isinstance(value, Base64Bytes):
        yield from _base64_pieces(value)
    elif isinstance(value, str) and len(value) > WINDOW:
        yield from json_pieces(Text(value))
    else:
        yield _encode(value)


async def paced_chunks(pieces: Iterable[str]) -> AsyncIterator[bytes]:
    """Join pieces into chunks to send. Each is quick to make, and may be empty."""
    gathered, size = [], 0
    for piece in pieces:
        gathered.append(piece)
        size += len(piece)
        if size >= _CHUNK_BYTES or piece == _PAUSE:
            yield "".join(gathered).encode()
            gathered, size = [], 0
            await asyncio.sleep(0)  # Sending to a fast reader never yields to the event loop.
    if gathered:
        yield "".join(gathered).encode()


def _base64_pieces(value: Base64Bytes) -> Iterator[str]:
    if value.null_if_utf8:
        try:
            yield from (_PAUSE for index, _ in enumerate(utf8_lengths(value.data)) if index)
        except UnicodeDecodeError:
            pass
        else:
            yield "null"
            return
    yield '"'
    yield from (base64.b64encode(window).decode() for window in _windows(value.data))
    yield '"'
