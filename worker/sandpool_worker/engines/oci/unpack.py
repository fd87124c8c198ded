"""Turns an image's files into a root that a sandbox in a user namespace sees as under Docker."""

import stat
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from sandpool_worker.engines.oci.users import IDS
from sandpool_worker.sandbox.policy import GID, HOSTNAME, UID

_NOBODY = 65534
# Docker's export has each as an empty, regular file.
_NAME_FILES = {
    "etc/hostname": f"{HOSTNAME}\n",
    "etc/hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t{HOSTNAME}\n",
}


def unpack(archive: IO[bytes], root: Path, first_uid: int) -> None:
    """Extract a container's export into the new folder `root`. Raises `OSError` or `TarError`."""
    top = tarfile.TarInfo(".")
    top.type, top.mode, top.mtime = tarfile.DIRTYPE, 0o755, time.time()
    with tarfile.open(fileobj=archive, mode="r|", bufsize=64 * 1024, errorlevel=2) as tar:
        tar.extraction_filter = lambda entry, _: entry  # `_adapted` does the filtering.
        tar.extractall(root, _adapted([top], tar, first_uid), numeric_owner=True)
    for name, text in _NAME_FILES.items():
        if (root / name).resolve() == root.resolve() / name:
            (root / name).write_text(text)
            (root / name).chmod(0o644)


def _adapted(
    first: list[tarfile.TarInfo], tar: tarfile.TarFile, first_uid: int
) -> Iterator[tarfile.TarInfo]:
    links: set[PurePosixPath] = set()
    for entries in (first, tar):
        for entry in entries:
            if entry.isdev():
                continue
            for name in (entry.name, entry.linkname) if entry.islnk() else (entry.name,):
                _check_inside(PurePosixPath(name), links, follows=name == entry.name)
            if entry.issym():
                links.add(PurePosixPath(entry.name))
            elif entry.islnk() and PurePosixPath(entry.linkname) in links:
                # Setting this one's owner and mode would follow the link.
                entry.type, entry.linkname = tarfile.SYMTYPE, tar.getmember(entry.linkname).linkname
                links.add(PurePosixPath(entry.name))
            _shift_owner(entry, first_uid)
            yield entry


def _check_inside(path: PurePosixPath, links: set[PurePosixPath], *, follows: bool) -> None:
    passes_a_link = not links.isdisjoint(path.parents) or (follows and path in links)
    if path.is_absolute() or ".." in path.parts or passes_a_link:
        raise tarfile.TarError(f"{str(path)!r} leads out of the image")


def _shift_owner(entry: tarfile.TarInfo, first_uid: int) -> None:
    entry.mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if entry.uid == UID:
        # That user differs for each sandbox, but their group is the same.
        entry.uid, entry.gid = 0, GID
        entry.mode = entry.mode & ~stat.S_IRWXG | (entry.mode & stat.S_IRWXU) >> 3
    entry.uid, entry.gid = (first_uid + (n if n < IDS else _NOBODY) for n in (entry.uid, entry.gid))
