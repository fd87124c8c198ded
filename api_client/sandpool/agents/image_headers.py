"""Measures a PNG or a JPEG without decoding it, since its bytes are not trusted.

A provider refuses a whole conversation over one damaged image, so the framing is checked too.
"""

import struct
import zlib
from typing import Literal, NamedTuple

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)


class Header(NamedTuple):
    media_type: Literal["image/png", "image/jpeg"]
    width: int
    height: int


def measure(data: bytes) -> Header | None:
    """The type and size, or None for another format or a truncated file."""
    try:
        if data.startswith(_PNG):
            return _png(data)
        if data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9"):
            return _jpeg(data)
    except struct.error:
        pass
    return None


def _png(data: bytes) -> Header | None:
    at, kinds = len(_PNG), []
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        if struct.unpack_from(">I", data, end)[0] != zlib.crc32(data[at + 4 : end]):
            return None
        kinds.append(kind)
        at = end + 4
    if kinds[:1] != [b"IHDR"] or b"IDAT" not in kinds or kinds[-1] != b"IEND":
        return None
    return Header("image/png", *struct.unpack_from(">II", data, len(_PNG) + 8))


def _jpeg(data: bytes) -> Header | None:
    at = 2
    while True:
        mark, kind, size = struct.unpack_from(">BBH", data, at)
        if mark != 0xFF:
            return None
        if kind in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return Header("image/jpeg", width, height)
        at += 2 + size
