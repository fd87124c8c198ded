"""Reads and writes the JSON of `CaseSpecs` and `StoredCases` one case at a time.

A list can take hundreds of megabytes. Parsing it in one call would hold the GIL throughout, and
leave millions of objects for the garbage collector to walk.
"""

import codecs
import json
from collections.abc import Iterable, Iterator

_START, _END = '{"cases":[', "]}"


def join_cases(cases: Iterable[bytes]) -> Iterator[bytes]:
    """The list's JSON in pieces, from the JSON of each case."""
    yield _START.encode()
    for index, case in enumerate(cases):
        yield b"," + case if index else case
    yield _END.encode()


def split_cases(chunks: Iterable[bytes]) -> Iterator[str]:
    """The JSON of each case, from the list's JSON in pieces. Raises ValueError if it is damaged."""
    pieces, decoder = codecs.iterdecode(chunks, "utf-8"), json.JSONDecoder()
    text, at = _take(pieces, len(_START)), len(_START)
    if not text.startswith(_START):  # A later release may have put another field first.
        yield from map(json.dumps, json.loads(text + "".join(pieces))["cases"])
        return
    while not text.startswith("]", at):
        start = at + text.startswith(",", at)
        try:
            _, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError:
            # The case is incomplete. Doubling what is held keeps the repeated parsing linear.
            if not (more := _take(pieces, len(text) - at)):
                raise
            text, at = text[at:] + more, 0
        else:
            yield text[start:at]


def _take(pieces: Iterator[str], chars: int) -> str:
    """Whole pieces that make more than `chars` characters, or else all that are left."""
    taken = []
    while chars >= 0 and (piece := next(pieces, "")):
        taken.append(piece)
        chars -= len(piece)
    return "".join(taken)
