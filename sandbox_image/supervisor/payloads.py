"""Reads and writes the JSON in frames, with the C half of the `json` package alone.

Importing the package brings in `re`, `enum` and `collections`, which doubles a container's start
and makes every fork dearer.
"""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Options:
    """The attributes of a default `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


try:
    _scan = _json.make_scanner(_Options)  # type: ignore[arg-type]
except AttributeError:  # The image's Python is newer than this file, and wants a further option.
    _scan = __import__("json").JSONDecoder().scan_once
_LITERALS = {"None": "null", "True": "true", "False": "false"}


def load(payload: bytes) -> Any:
    """The value of a payload, which starts with no white space."""
    return _scan(payload.decode(), 0)[0]


def dump(fields: dict[str, object]) -> bytes:
    """An object whose values are text, finite numbers, truth values or None."""
    members = [f'"{name}":{_scalar(value)}' for name, value in fields.items()]
    return ("{" + ",".join(members) + "}").encode()


def _scalar(value: object) -> str:
    if isinstance(value, str):
        return _json.encode_basestring_ascii(value)
    return _LITERALS.get(text := repr(value), text)
