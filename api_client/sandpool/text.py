"""Reads text files as people really save them."""

import codecs
import re
from contextlib import suppress

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODING_LINE = re.compile(r"(?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")
_HOST_NAME_CODECS = ("idna", "punycode")
"""Python takes them in a coding line, but their time is quadratic in the length of the text."""
_WINDOW = 64 * 1024
"""The characters that are split into lines at once, which bounds memory and GIL time."""


def decode_text(data: bytes) -> str:
    """Decode by byte order mark, else as UTF-8, else by a coding line, else as Windows-1252."""
    marked = next((name for mark, name in _BOMS if data.startswith(mark)), None)
    declared = _declared_encoding(tidy_text(data[:1024].decode("latin-1")))
    for encoding in filter(None, (marked, _unmarked_utf16(data), "utf-8", declared, "cp1252")):
        try:
            return tidy_text(data.decode(encoding))
        except (UnicodeError, LookupError):
            continue
    return tidy_text(data.decode("latin-1"))


def tidy_text(text: str) -> str:
    """Drop a byte order mark, and end lines with a line feed alone."""
    text = text.removeprefix("\ufeff")
    if "\r" not in text or "\n" not in text:
        return text.replace("\r", "\n")
    pieces, start = [], 0
    while start < len(text):
        end = text.find("\n", start + _WINDOW) + 1 or len(text)
        *lines, rest = text[start:end].split("\n")
        pieces.append("\n".join([*(line.rstrip("\r") for line in lines), rest]))
        start = end
    return "".join(pieces)


def encode_source(code: str, file_name: str) -> bytes:
    """The bytes of a source file. Python reads them by its coding line, so follow that line."""
    code = tidy_text(code)
    declared = _CODING_LINE.match(code[:1024]) if file_name.endswith(".py") else None
    if declared is None:
        return code.encode()
    with suppress(UnicodeError, LookupError):
        if codecs.lookup(declared[1]).name not in _HOST_NAME_CODECS:
            return code.encode(declared[1])
    return (code[: declared.start(1)] + "utf-8" + code[declared.end(1) :]).encode()


def _declared_encoding(start: str) -> str | None:
    match = _CODING_LINE.match(start)
    return match[1] if match else None


def _unmarked_utf16(data: bytes) -> str | None:
    """Text that starts with two ASCII characters has zeros in the odd or in the even bytes."""
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else None
