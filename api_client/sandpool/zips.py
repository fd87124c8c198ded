"""Reads untrusted zip archives safely."""

import gzip
import lzma
import stat
import unicodedata
import zipfile
import zlib
from typing import IO

from sandpool.models.paths import MAX_PATH_BYTES

DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, ValueError, OverflowError, RuntimeError),
)
"""What opening or reading a damaged archive can raise."""
LINK = "is a link or a device, not a file"


class TooLarge(Exception):
    """An archive exceeds a limit on size or count."""


def read_at_most(stream: IO[bytes] | gzip.GzipFile, most_bytes: int) -> bytes:
    """Read it all, or raise `TooLarge`. The size that an archive declares may be false."""
    data = bytearray()
    while chunk := stream.read(256 * 1024):
        data += chunk
        if len(data) > most_bytes:
            raise TooLarge
    return bytes(data)


def zip_problem(info: zipfile.ZipInfo) -> str:
    """Why the member must not be read, as the rest of a sentence that starts with its name."""
    if info.flag_bits & 0x1:
        return "is encrypted"
    if stat.S_ISLNK(info.external_attr >> 16):
        return LINK
    # zipfile inflates a block of bzip2 or LZMA whole, however large it turns out.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed by a method other than the usual Deflate"
    return ""


def zip_name(info: zipfile.ZipInfo) -> tuple[str, str]:
    """The member's normalized name, and a warning about it or an empty string.

    macOS writes UTF-8 without saying so, and old Windows tools write backslashes.
    """
    name, remark = info.filename, ""
    if not info.flag_bits & 0x800:
        try:
            name = name.encode("cp437").decode()
        except UnicodeError:
            remark = "has a name that is not UTF-8, which was read as code page 437"
    name = name.replace("\\", "/")
    # Normalizing is quadratic in a run of accents, and no such name would become short enough.
    return name if len(name) > 4 * MAX_PATH_BYTES else unicodedata.normalize("NFC", name), remark
