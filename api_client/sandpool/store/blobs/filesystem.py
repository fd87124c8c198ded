"""Blobs in a directory, written by rename."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sandpool.store.blobs.base import BlobStorage, StagedBlob, expired, remove_abandoned

_STAGING = "staging"


class FilesystemBlobs(BlobStorage):
    """Blob storage in a directory, which several users can share.

    New files and folders take the directory's permissions and group, whatever the umask.
    """

    def __init__(self, store: Path, marker: str, first_seen_at: str = "") -> None:
        self._store = store
        self._folder = store / marker
        self._first_seen_at = first_seen_at

    def create(self) -> None:
        """Make every folder at once, so that no other user finds the tree incomplete."""
        with self._file_errors():
            self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_folder(self._folder)
            for name in (_STAGING, *(f"{number:02x}" for number in range(256))):
                self._make_folder(self._folder / name)
            _sync(self._folder)
            _sync(self._store)

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def commit(self, staged: Iterable[StagedBlob]) -> None:
        folders = set()
        with self._file_errors():
            store = self._store.stat()
            for item in staged:
                target = self._path(item.sha256)
                if not self.has(item.sha256):
                    _adopt(item.path, store, 0o444)
                    _sync(item.path)
                    item.path.replace(target)
                folders.add(target.parent)
            for folder in folders:
                _sync(folder)

    def has(self, digest: str) -> bool:
        with self._file_errors():
            return self._path(digest).exists()

    def open(self, digest: str) -> BinaryIO:
        with self._file_errors():
            try:
                return self._path(digest).open("rb")
            except FileNotFoundError:
                if not self._folder.is_dir():
                    raise
        raise expired(digest)

    def delete(self, digest: str) -> None:
        with self._file_errors():
            self._path(digest).unlink(missing_ok=True)

    def sweep_staging(self) -> None:
        with self._file_errors():
            remove_abandoned((self._folder / _STAGING).iterdir())

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest

    def _new_staging_file(self) -> tuple[Path, int]:
        path = self._folder / _STAGING / uuid.uuid4().hex
        if self._folder.is_dir() and not path.parent.is_dir():
            self.create()  # The operator has recreated the folder.
        return path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)

    def _make_folder(self, path: Path) -> None:
        with suppress(FileExistsError):
            path.mkdir()
            # Without the sticky bit, since any worker must be able to collect any blob.
            _adopt(path, self._store.stat(), ~stat.S_ISVTX)

    def _explain(self, error: OSError) -> str:
        store = f"The blob store {self._store}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"{store} is full; free some space, or lower SANDPOOL_RESULT_TTL_S."
        if error.errno in (errno.EACCES, errno.EPERM):
            return (
                f"{store} is closed to this user; give it a group that all sandpool's users are "
                "in, with `chgrp -R GROUP` and `chmod -R g+rwXs`."
            )
        if error.errno == errno.ENOENT and self._first_seen_at:
            return (
                f"{store} is missing, or is not the one that this Redis uses (first seen at "
                f"{self._first_seen_at}); mount that one and point SANDPOOL_BLOB_URL at it, or, if "
                f"it is lost for good, run `mkdir -p {self._folder}`."
            )
        return f"{store} cannot be used ({error.strerror}); check SANDPOOL_BLOB_URL."


def _adopt(path: Path, store: os.stat_result, mode_mask: int) -> None:
    """Give `path` the store's mode, its group if this user is in it, and as root its owner too."""
    with suppress(OSError):  # Some file systems have no owners, or do not let root change them.
        os.chown(path, store.st_uid if os.geteuid() == 0 else -1, store.st_gid)
    path.chmod(stat.S_IMODE(store.st_mode) & mode_mask)


def _sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
