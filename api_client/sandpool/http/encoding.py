"""Encodes JSON piece by piece, so that a large reply needs little memory and no long pause."""

import json
from collections.abc import Iterable, Iterator

from pydantic_core import to_jsonable_python

from sandpool.formatting import KIB
from sandpool.http.text import WINDOW, Base64, Text, utf8_lengths

_CHUNK_BYTES = 64 * KIB
_PAUSE = ""
"""A piece that ends its chunk early, after work that produced no JSON."""

# In ASCII, because some clients break lines at U+2028 and U+2029.
_encode = json.JSONEncoder(separators=(",", ":"), default=to_jsonable_python).encode


def json_pieces(value: object) -> Iterator[str]:
    """Short strings that add up to the JSON of `value`, which must not change meanwhile.

    It takes plain values, small models, `Text` and `Base64`. An iterator becomes an array.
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
    elif isinstance(value, Base64):
        yield from _base64_pieces(value)
    elif isinstance(value, str) and len(value) > WINDOW:
        yield from json_pieces(Text(value))
    else:
        yield _encode(value)


def in_chunks(pieces: Iterable[str]) -> Iterator[bytes]:
    """Joins pieces into chunks to send. Each takes little time to make, and may be empty."""
    gathered, size = [], 0
    for piece in pieces:
        gathered.append(piece)
        size += len(piece)
        if size >= _CHUNK_BYTES or piece == _PAUSE:
            yield "".join(gathered).encode()
            gathered, size = [], 0
    if gathered:
        yield "".join(gathered).encode()


def _base64_pieces(value: Base64) -> Iterator[str]:
    if value.null_if_utf8:
        try:
            yield from (_PAUSE for index, _ in enumerate(utf8_lengths(value.data)) if index)
        except UnicodeDecodeError:
            pass
        else:
            yield "null"
            return
    yield '"'
    yield from value.windows()
    yield '"'
