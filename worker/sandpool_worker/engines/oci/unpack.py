"""Turns an image's files into a root that a sandbox in a user namespace sees as under Docker."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from sandpool_worker.engines.oci.users import IDS
from sandpool_worker.sandbox.policy import GID, HOSTNAME, UID, WORKSPACE

_NOBODY = 65534
# Docker's export has each as an empty, regular file.
_NAME_FILES = {
    "etc/hostname": f"{HOSTNAME}\n",
    "etc/hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t{HOSTNAME}\n",
}


def unpack(archive: IO[bytes], root: Path, first_uid: int) -> None:
    """Extract a container's export into the new folder `root`. Raises `OSError` or `TarError`."""
    root.mkdir()
    with tarfile.open(fileobj=archive, mode="r|", bufsize=64 * 1024, errorlevel=2) as tar:
        tar.extraction_filter = lambda entry, _: entry  # `_safe_entries` does the filtering.
        tar.extractall(root, _safe_entries(tar, first_uid), numeric_owner=True)
        # tarfile also stops without a word where an archive was cut between two entries.
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the export ended early")
    root.chmod(0o755)
    if os.geteuid() == 0:  # As tarfile does.
        os.chown(root, first_uid, first_uid)
    for name, text in _NAME_FILES.items():
        if (root / name).resolve() == root.resolve() / name:
            (root / name).write_text(text)
            (root / name).chmod(0o644)


def _safe_entries(tar: tarfile.TarFile, first_uid: int) -> Iterator[tarfile.TarInfo]:
    """The entries without devices, with their owners' ids on the host."""
    symlinks: dict[PurePosixPath, str] = {}
    for entry in tar:
        if entry.isdev():
            continue
        path, target = PurePosixPath(entry.name), PurePosixPath(entry.linkname)
        if entry.islnk() and target in symlinks:  # Setting its owner and mode would follow it.
            entry.type, entry.linkname = tarfile.SYMTYPE, symlinks[target]
        for each in (path, target) if entry.islnk() else (path,):
            passes_a_symlink = any(part in symlinks for part in (each, *each.parents))
            if each.is_absolute() or ".." in each.parts or passes_a_symlink:
                raise tarfile.TarError(f"{str(each)!r} leads out of the image")
        if entry.issym():
            symlinks[path] = entry.linkname
        _shift_owner(entry, first_uid)
        yield entry


def _shift_owner(entry: tarfile.TarInfo, first_uid: int) -> None:
    entry.mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if entry.uid == UID and f"/{entry.name}" != WORKSPACE:  # runc would give its tmpfs that mode.
        # That user differs for each sandbox, but their group is the same.
        entry.uid, entry.gid = 0, GID
        entry.mode = entry.mode & ~stat.S_IRWXG | (entry.mode & stat.S_IRWXU) >> 3
    entry.uid, entry.gid = (first_uid + (n if n < IDS else _NOBODY) for n in (entry.uid, entry.gid))
