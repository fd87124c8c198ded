"""Long strings for replies, which are decoded a window at a time and never exist whole."""

import base64
import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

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
    """If so, a character that the cut split is dropped."""


class Text:
    """A string that is given as its parts. In a reply it becomes one JSON string."""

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
    """Output that has been sent piece by piece, kept for a reply that repeats it at its end."""

    def __init__(self) -> None:
        self.length = 0
        """In characters."""
        self._parts: list[str | Output] = []

    def add(self, text: str, data: bytes = b"") -> None:
        """Keeps `data` in place of `text` if it decodes to that: a string can be 4 times larger."""
        self.length += len(text)
        self._parts.append(Output(data) if output_text(data, truncated=False) == text else text)

    @property
    def text(self) -> Text:
        return Text(*self._parts)


@dataclass(frozen=True)
class Base64:
    """Bytes that become a base64 string in a reply."""

    data: bytes
    null_if_utf8: bool = False

    def windows(self) -> Iterator[str]:
        return (base64.b64encode(window).decode() for window in _windows(self.data))


def utf8_lengths(data: bytes) -> Iterator[int]:
    """The number of characters in each window. Raises UnicodeDecodeError at a bad byte."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for number, window in enumerate(_windows(data), 1):
        yield len(decoder.decode(window, final=number * WINDOW >= len(data)))


def _windows(data: bytes | memoryview) -> Iterator[bytes]:
    return (bytes(data[at : at + WINDOW]) for at in range(0, len(data), WINDOW))
