"""Compares a program's output with what was expected. Pure, and lazy over large inputs."""

import codecs
import math
import re
from collections.abc import Callable, Iterator
from itertools import count, zip_longest
from typing import Protocol

from sandpool.models.case import Compare

_BLOCK_BYTES = 1024 * 1024
_DEFAULT_TOLERANCE = 1e-6
_NUMBER = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_LINE_END = re.compile(rb"\r\n?|\n")
_SPACE_END = re.compile(rb"\s(?=\S)")
_TOKEN_OR_SPACE = re.compile(rb"\S+|\s+")


class Data(Protocol):
    """`bytes`, or a mapped file."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: slice, /) -> bytes: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...


def difference(output: Data, expected: Data, how: Compare) -> str | None:
    """None if they match. Otherwise where they differ, quoting neither: a case may be hidden."""
    if how.mode == "exact":
        return _first_byte(output, expected, how.ignore_case)
    if how.mode == "lines":
        return _first_item("line", _lines(output, how), _lines(expected, how), b"", bytes.__eq__)
    same = _within(how) if how.mode == "float" else bytes.__eq__
    unit = "token or space" if how.exact_spacing else "token"
    return _first_item(unit, _tokens(output, how), _tokens(expected, how), None, same)


def _first_byte(output: Data, expected: Data, ignore_case: bool) -> str | None:
    for start in range(0, max(len(output), len(expected)), _BLOCK_BYTES):
        ours, theirs = output[start : start + _BLOCK_BYTES], expected[start : start + _BLOCK_BYTES]
        if ignore_case:
            ours, theirs = ours.lower(), theirs.lower()
        if ours != theirs:
            at = next(at for at, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b)
            return f"The output differs at byte {start + at + 1}."
    return None


def _first_item(
    unit: str,
    output: Iterator[bytes],
    expected: Iterator[bytes],
    negligible: bytes | None,
    same: Callable[[bytes, bytes], bool],
) -> str | None:
    """`negligible` items at the end of either side do not count."""
    for number, (ours, theirs) in zip(count(1), zip_longest(output, expected), strict=False):
        if ours is None:
            if theirs != negligible:
                return f"The output ends before {unit} {number}."
        elif theirs is None:
            if ours != negligible:
                return f"The output goes on past its expected end, at {unit} {number}."
        elif ours != theirs and not same(ours, theirs):
            return f"The output differs at {unit} {number}."
    return None


def _lines(data: Data, how: Compare) -> Iterator[bytes]:
    for block in _blocks(data, _LINE_END, how):
        yield from map(bytes.rstrip, block.splitlines())


def _tokens(data: Data, how: Compare) -> Iterator[bytes]:
    for block in _blocks(data, _SPACE_END, how):
        yield from _TOKEN_OR_SPACE.findall(block) if how.exact_spacing else block.split()


def _blocks(data: Data, boundary: re.Pattern[bytes], how: Compare) -> Iterator[bytes]:
    """Pieces that end at a boundary, without the byte order mark that some editors add."""
    start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
    while start < len(data):
        found = boundary.search(data, start + _BLOCK_BYTES)
        end = found.end() if found else len(data)
        yield data[start:end].lower() if how.ignore_case else data[start:end]
        start = end


def _within(how: Compare) -> Callable[[bytes, bytes], bool]:
    unset = how.abs_tolerance is None and how.rel_tolerance is None
    absolute = _DEFAULT_TOLERANCE if unset else how.abs_tolerance or 0
    relative = _DEFAULT_TOLERANCE if unset else how.rel_tolerance or 0

    def same(ours: bytes, theirs: bytes) -> bool:
        # `float` alone would also take "nan", "inf" and "1_0".
        if not (_NUMBER.fullmatch(ours) and _NUMBER.fullmatch(theirs)):
            return False
        answer = float(theirs)
        error = abs(float(ours) - answer)
        return math.isfinite(answer) and error <= max(absolute, relative * abs(answer))

    return same
