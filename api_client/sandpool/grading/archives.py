"""Lists folders and archives within bounds. Nothing is ever extracted to disk."""

import gzip
import io
import os
import re
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from sandpool.grading.strings import one_line
from sandpool.models.paths import MAX_DEPTH, clean_path
from sandpool.text import decode
from sandpool.zips import DAMAGE, LINK, read_at_most, zip_name, zip_problem

_CLUTTER = re.compile(
    r"(^|/)(\.[^/.][^/]*|__MACOSX|__pycache__|node_modules|venv|site-packages|cmake-build-[^/]*"
    r"|CMakeFiles|[^/]*\.(dist-info|egg-info|dSYM)|thumbs\.db|desktop\.ini|activate_this\.py)(/|$)"
    r"|~$",
    re.IGNORECASE,
)


class Unreadable(Exception):
    """A file cannot be read. The message continues a sentence that starts with its name."""


@dataclass(frozen=True)
class Member:
    """A file in a folder or archive, not yet read. A folder's path ends with a slash."""

    path: str
    opener: Callable[[], IO[bytes]] = io.BytesIO
    problem: str = ""
    """Why it cannot be used."""
    remark: str = ""
    on_disk: Path | None = None

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")

    def at(self, path: str) -> "Member":
        return replace(self, path=path)

    def read(self, most_bytes: int) -> bytes:
        """Raises `TooLarge` past `most_bytes`, whatever size the archive declares."""
        if self.problem:
            raise Unreadable(self.problem)
        with _as_unreadable(), self.opener() as stream:
            return read_at_most(stream, most_bytes)


def is_clutter(path: str) -> bool:
    """Whether a tool or an operating system made the file."""
    return _CLUTTER.search(path) is not None


def is_compiled(path: str) -> bool:
    """Compiled files are ignored like clutter, but reported if a student sent nothing else."""
    return path.lower().endswith((".pyc", ".class", ".o", ".exe"))


def folder_entries(
    root: Path, enter: Callable[[Path], bool], *, follow_links: bool, prefix: str = ""
) -> Iterator[Member]:
    """Everything below `root` that `enter` accepts, except clutter."""
    for child in sorted(root.iterdir()):
        path = prefix + _disk_name(child.name)
        if is_clutter(path) or not enter(child):
            continue
        if (child.is_symlink() and not follow_links) or not (child.is_dir() or child.is_file()):
            yield Member(path, problem=LINK)
        elif child.is_file():
            yield _checked(Member(path, partial(io.FileIO, child), on_disk=child))
        elif path.count("/") >= MAX_DEPTH:
            yield Member(path, problem=f"is more than {MAX_DEPTH} folders deep")
        elif not os.access(child, os.R_OK | os.X_OK):
            yield Member(path, problem="cannot be read (Permission denied)")
        else:
            yield Member(f"{path}/")
            yield from folder_entries(child, enter, follow_links=follow_links, prefix=f"{path}/")


def open_zip(source: Path | bytes) -> zipfile.ZipFile:
    with _as_unreadable():
        return zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source)


def zip_entries(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        name, remark = zip_name(info)
        if name.strip("./"):
            yield _checked(Member(name, partial(archive.open, info), zip_problem(info), remark))


def tar_entries(data: bytes, most_bytes: int) -> Iterator[Member]:
    """Decompresses first, within the bound, since tarfile would read a header of any size."""
    with _as_unreadable():
        if data.startswith(b"\x1f\x8b"):
            data = read_at_most(gzip.GzipFile(fileobj=io.BytesIO(data)), most_bytes)
        archive = tarfile.TarFile(fileobj=io.BytesIO(data))
        for member in archive:
            if not member.isdir():
                opener = partial(_open_member, archive, member)
                problem = "" if member.isfile() else LINK
                yield _checked(Member(_disk_name(member.name), opener, problem))


def _open_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    return archive.extractfile(member) or io.BytesIO()


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, tarfile.TarError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise Unreadable(f"cannot be read ({error.strerror})") from None
        raise Unreadable(f"is damaged ({one_line(str(error)[:80])})") from None


def _disk_name(name: str) -> str:
    text = name if name.isascii() else decode(os.fsencode(name)).text
    return unicodedata.normalize("NFC", text)


def _checked(entry: Member) -> Member:
    path = one_line(entry.path).replace("\\", "_")
    try:
        return entry.at(clean_path(path.rstrip("/")) + "/" * entry.is_folder)
    except ValueError:
        outside = ".." in path.split("/") or re.match(r"/|[A-Za-z]:/", path)
        problem = "points outside its folder" if outside else "has too long a path"
        return replace(entry, path=path[:200].rstrip("/"), problem=problem)
