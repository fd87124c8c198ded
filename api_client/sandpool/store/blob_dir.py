"""Blobs in a directory, each named by its SHA-256, written by rename, and durable once written."""

import errno
import hashlib
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sandpool.errors import BlobStoreError, NotFound

_ABANDONED_AFTER_S = 24 * 3600
_STAGING = "staging"


@dataclass(frozen=True)
class Staged:
    """Content that is written, but has no name yet."""

    path: Path
    sha256: str
    size_bytes: int


class BlobDir:
    """One installation's folder in the blob store. Its name is the marker that Redis also holds.

    Whatever is made here takes the store's own permissions and group, whatever the umask, so users
    that can write to the store can share it.
    """

    def __init__(self, store: Path, marker: str, first_seen_at: str = "") -> None:
        self._store = store
        self._folder = store / marker
        self._first_seen_at = first_seen_at

    def create(self) -> None:
        """Make every folder at once, so that no other user meets one half made."""
        with self._translated():
            self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_folder(self._folder)
            for name in (_STAGING, *(f"{number:02x}" for number in range(256))):
                self._make_folder(self._folder / name)
            _sync(self._folder)
            _sync(self._store)

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def check_writable(self) -> None:
        """Raise `BlobStoreError` unless a blob could be written now."""
        self.discard(self.stage([bytes(64 * 1024)]))

    def stage(self, chunks: Iterable[bytes]) -> Staged:
        """Write content to a temporary name. An error from `chunks` passes through as it is."""
        path = self._folder / _STAGING / uuid.uuid4().hex
        digest, size = hashlib.sha256(), 0
        with self._translated():
            if self._folder.is_dir() and not path.parent.is_dir():
                self.create()  # The operator has made the marker anew.
            file = path.open("xb", buffering=0)
        try:
            with file:
                for chunk in chunks:
                    digest.update(chunk)
                    size += len(chunk)
                    self._write(file, chunk)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return Staged(path, digest.hexdigest(), size)

    def commit(self, staged: Iterable[Staged]) -> None:
        """Name the content. Its digests must be reserved."""
        folders = set()
        with self._translated():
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

    def discard(self, staged: Staged) -> None:
        with suppress(OSError):
            staged.path.unlink()

    def has(self, digest: str) -> bool:
        with self._translated():
            return self._path(digest).exists()

    def open(self, digest: str) -> BinaryIO:
        with self._translated():
            try:
                return self._path(digest).open("rb")
            except FileNotFoundError:
                if not self._folder.is_dir():
                    raise
        raise NotFound(
            f"The blob store no longer has {digest[:12]}; files expire with their job, after "
            "SANDPOOL_RESULT_TTL_S, so read them sooner or raise it."
        )

    def delete(self, digest: str) -> None:
        with self._translated():
            self._path(digest).unlink(missing_ok=True)

    def sweep_staging(self) -> None:
        """Remove what writers that died have left."""
        with self._translated():
            for path in (self._folder / _STAGING).iterdir():
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                        path.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest

    def _write(self, file: BinaryIO, chunk: bytes) -> None:
        with self._translated():
            while chunk:
                chunk = chunk[file.write(chunk) :]

    def _make_folder(self, path: Path) -> None:
        with suppress(FileExistsError):
            path.mkdir()
            # Without the sticky bit, since any worker must be able to collect any blob.
            _adopt(path, self._store.stat(), ~stat.S_ISVTX)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BlobStoreError(self._explain(error)) from error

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
