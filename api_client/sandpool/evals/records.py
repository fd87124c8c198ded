"""Streams the JSON objects of a file, however it was saved.

JSON Lines, one array, and indented objects one after another are all a sequence of values, so one
scanner reads them all, and holds only a piece of the file at a time.
"""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandpool.evals.errors import InvalidEval

_PIECE_CHARS = 64 * 1024
_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"PAR1": "a Parquet file",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"version https://git-lfs": "a Git LFS pointer",
}
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# `cat` leaves byte order marks between the files that it joins, and DOS tools end with Ctrl-Z.
_GAP = re.compile(r"[\s\ufeff\x1a]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_LONGEST_TOKEN = len(r"\ud83d\ude00")
_FORMAT = "give one JSON object on each line, or one JSON array of objects"


@dataclass(frozen=True)
class Record:
    """One object, and where it stands."""

    fields: dict[str, Any]
    place: str

    def refuse(self, problem: str) -> InvalidEval:
        return InvalidEval(f"{self.place}: {problem}.")

    def need(self, name: str, remedy: str) -> Any:
        if name not in self.fields:
            found = ", ".join(repr(each[:40]) for each in list(self.fields)[:8]) or "none"
            raise self.refuse(f"there is no {name!r} among its fields ({found}); {remedy}")
        return self.fields[name]

    def text(self, name: str, remedy: str) -> str:
        value = self.need(name, remedy)
        if not isinstance(value, str):
            raise self.refuse(f"{name!r} is {json.dumps(value)[:40]}, not text; {remedy}")
        return value


def read_records(path: Path, on_note: Callable[[str], None]) -> Iterator[Record]:
    """Read the file once, from start to end, so it may be a pipe."""
    try:
        with path.open("rb") as file, _as_text(path, file) as text:
            scanner = _Scanner(path, text)
            yield from scanner.records()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidEval(f"{path} is a damaged gzip file ({error}); copy it again.") from None
    except UnicodeError as error:
        raise InvalidEval(f"{path} is not valid text ({error}); save it as UTF-8.") from None
    except OSError as error:
        raise InvalidEval(f"Cannot read {path} ({error.strerror}); check the path.") from None
    if scanner.guessed_encoding:
        on_note(f"{path} has bytes that are not UTF-8, which were read as Windows-1252.")


def _as_text(path: Path, file: io.BufferedReader) -> io.TextIOWrapper:
    data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    start = data.peek(64)
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InvalidEval(f"{path} is {what}; {_FORMAT}, as plain text or gzipped.")
    for encoding in _WIDE_ENCODINGS:
        if start.startswith(tuple(first.encode(encoding) for first in "\ufeff{[ \t\r\n")):
            return io.TextIOWrapper(data, encoding)
    return io.TextIOWrapper(data, "utf-8", errors="surrogateescape")


def _as_windows_1252(escaped: re.Match[str]) -> str:
    byte = codecs.encode(escaped[0], "utf-8", "surrogateescape")
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1")


class _Scanner:
    def __init__(self, path: Path, file: io.TextIOWrapper) -> None:
        self.guessed_encoding = False
        self._path = path
        self._file = file
        self._decoder = json.JSONDecoder()
        self._text = ""
        self._at = 0
        self._line = 1

    def records(self) -> Iterator[Record]:
        while first := self._peek():
            if first == "[":
                yield from self._array()
            else:
                yield self._record()
                self._skip(",")  # Left over when lines are cut out of an array.

    def _array(self) -> Iterator[Record]:
        self._skip("[")
        item = 0
        while not self._skip("]"):
            if not self._peek():
                raise InvalidEval(
                    f"{self._path}, line {self._line}: the file ends inside its array; "
                    "check that it was written and copied whole."
                )
            item += 1
            yield self._record(f", item {item}")
            self._skip(",")

    def _record(self, item: str = "") -> Record:
        place = f"{self._path}, line {self._line}{item}"
        if self._peek() != "{":
            start = self._text[self._at : self._at + 40].partition("\n")[0]
            raise InvalidEval(f"{place}: {start!r} is not a JSON object; {_FORMAT}.")
        while True:
            try:
                fields, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not (_may_be_cut_short(error) and self._read_more()):
                    raise self._malformed(place, error) from None
            except (ValueError, RecursionError) as error:
                raise InvalidEval(f"{place}: cannot be read ({error}); correct it.") from None
            else:
                self._advance(end)
                return Record(fields, place)

    def _malformed(self, place: str, error: json.JSONDecodeError) -> InvalidEval:
        line = self._line + self._text.count("\n", self._at, error.pos)
        where = "" if line == self._line else f" on line {line}"
        before = self._text[max(self._at, error.pos - 30) : error.pos + 1]
        what = error.msg.removesuffix(" at").removesuffix(" starting")
        return InvalidEval(
            f"{place}: not valid JSON ({what}{where}, at the end of {before!r}); "
            "correct it or remove it."
        )

    def _peek(self) -> str:
        """The next character that is not blank, or nothing at the end of the file."""
        while True:
            gap = _GAP.match(self._text, self._at)
            self._advance(gap.end() if gap else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _skip(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        # Doubling keeps the time for one huge record linear.
        piece = self._file.read(max(_PIECE_CHARS, len(self._text) - self._at))
        if not piece:
            return False
        piece, guesses = _NOT_UTF8.subn(_as_windows_1252, piece)
        self.guessed_encoding |= guesses > 0
        self._text, self._at = self._text[self._at :] + piece, 0
        return True


def _may_be_cut_short(error: json.JSONDecodeError) -> bool:
    near_the_end = len(error.doc) - error.pos <= _LONGEST_TOKEN
    return near_the_end or error.msg.startswith("Unterminated string")
