"""The one folder of this host that a model may read and write.

Every path is opened one name at a time, and no link is followed, so none leads elsewhere, even if
a folder is swapped for a link meanwhile.
"""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sandpool import Entry
from sandpool.agents.arguments import Refused
from sandpool.formatting import size_text
from sandpool.models.paths import MAX_DEPTH, local_path

MAX_FILES = 10_000
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LINK = "it is or passes through a symbolic link, and those are not followed"

Place = PurePosixPath
"""Relative to the root, without `..`."""


@dataclass
class Copied:
    """What has been taken out of the root so far."""

    max_bytes: int
    files: int = 0
    size_bytes: int = 0
    skipped: list[str] = field(default_factory=list)

    def count(self, size_bytes: int) -> None:
        self.files += 1
        self.size_bytes += size_bytes
        if self.files > MAX_FILES or self.size_bytes > self.max_bytes:
            raise Refused(
                f"Nothing was copied, since that is over {MAX_FILES} files or the workspace's "
                f"{size_text(self.max_bytes)}; upload a smaller part."
            )


class Root:
    def __init__(self, folder: Path) -> None:
        self.path = folder.resolve(strict=True)
        self._names = self.path, folder.absolute()

    def place(self, path: str) -> Place:
        """A relative path, or an absolute one that starts with the root. Raises `Refused`."""
        place = Place(path)
        for name in self._names:
            if place.is_relative_to(name):
                place = place.relative_to(name)
        if place.is_absolute() or ".." in place.parts or place.parts[:1] == ("~",):
            raise Refused(
                f"{path[:200]!r} is refused, since only {self.path} is shared; give a path "
                "inside it, without '..'."
            )
        if "\0" in path or len(place.parts) > MAX_DEPTH:
            raise Refused(f"{path[:200]!r} holds a NUL or is too deep; give an ordinary path.")
        local_path(path, Refused)
        return place

    def entries(self, place: Place) -> list[Entry]:
        with _explained(place), self._folder(place) as folder:
            return [_entry(folder, place / name) for name in sorted(os.listdir(folder))]

    def is_folder(self, place: Place) -> bool:
        with suppress(OSError), self._folder(place):
            return True
        return False

    def copy_out(self, place: Place, target: Path, max_bytes: int) -> Copied:
        """Copy a file or a folder to `target`, which is ours. Links in a folder are skipped."""
        copied = Copied(max_bytes)
        with _explained(place), self._folder(place.parent) as parent:
            kind = _entry(parent, place).kind
            if kind not in ("file", "folder"):
                raise OSError(errno.EINVAL, _LINK if kind == "link" else "it is no regular file")
            _copy(parent, place, target, copied)
        return copied

    def copy_in(self, files: Mapping[Place, Path], *, overwrite: bool) -> None:
        """Every place is checked before the first is written."""
        for place in files:
            with _explained(place), suppress(FileNotFoundError), self._folder(place.parent) as fd:
                kind = _entry(fd, place).kind
                if kind != "file":
                    raise OSError(errno.EINVAL, _LINK if kind == "link" else "it is no file")
                if not overwrite:
                    raise Refused(
                        f"Nothing was copied, since {str(place)!r} exists on the user's computer; "
                        "choose another host_path, or pass overwrite if it is meant to be replaced."
                    )
        for place, source in files.items():
            with _explained(place), self._folder(place.parent, make=True) as folder:
                _replace(folder, place.name, source)

    @contextmanager
    def _folder(self, place: Place, *, make: bool = False) -> Iterator[int]:
        fd = os.open(self.path, _FOLDER)
        try:
            for name in place.parts:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                if _entry(fd, Place(name)).kind == "link":  # Only for the words.
                    raise OSError(errno.ELOOP, _LINK)
                fd, outer = os.open(name, _FOLDER, dir_fd=fd), fd
                os.close(outer)
            yield fd
        finally:
            os.close(fd)


@contextmanager
def _explained(place: Place) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(
            f"Cannot use {str(place)[:200]!r} on the user's computer: {error.strerror}. See "
            "list_host_files for what is there."
        ) from None


def _entry(folder: int, place: Place) -> Entry:
    info = os.stat(place.name or ".", dir_fd=folder, follow_symlinks=False)
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    return Entry.model_construct(
        path=str(place),
        kind=kinds.get(stat.S_IFMT(info.st_mode), "other"),
        size_bytes=info.st_size,
    )


def _copy(parent: int, place: Place, target: Path, copied: Copied) -> None:
    if _entry(parent, place).kind in ("link", "other") or len(place.parts) > MAX_DEPTH:
        copied.skipped.append(str(place))
        return
    fd = os.open(place.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        info = os.fstat(fd)
        if stat.S_ISDIR(info.st_mode):
            target.mkdir()
            for name in sorted(os.listdir(fd)):
                with _explained(place / name):
                    _copy(fd, place / name, target / name, copied)
        elif stat.S_ISREG(info.st_mode):
            copied.count(info.st_size)
            with open(fd, "rb", closefd=False) as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
    finally:
        os.close(fd)


def _replace(folder: int, name: str, source: Path) -> None:
    """By rename, so that nothing is written through a link of either kind, or left half done."""
    partial = f".sandpool-{uuid.uuid4().hex}"
    fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with open(fd, "wb") as copy, source.open("rb") as content:
            with suppress(FileNotFoundError):  # A private file stays private.
                os.fchmod(fd, os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode & 0o666)
            shutil.copyfileobj(content, copy)
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=folder)
