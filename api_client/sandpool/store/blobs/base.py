"""The interface that the directory and S3 blob stores implement."""

import hashlib
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sandpool.errors import BlobStoreError, NotFound

_ABANDONED_AFTER_S = 24 * 3600


@dataclass(frozen=True)
class StagedBlob:
    """Content that is in a temporary file, and not yet committed."""

    path: Path
    sha256: str
    size_bytes: int


class BlobStorage(ABC):
    """One installation's folder in the blob store, named by a random marker that Redis also holds.

    Each method raises `BlobStoreError` if the store cannot be used, or lacks the marker.
    """

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Undo `create`, as far as that is possible."""

    @abstractmethod
    def commit(self, staged: Iterable[StagedBlob]) -> None:
        """Make the content durable under its digest, which must be reserved."""

    @abstractmethod
    def has(self, digest: str) -> bool: ...

    @abstractmethod
    def open(self, digest: str) -> BinaryIO:
        """A stream that can seek. Raises `NotFound` if the blob has been collected."""

    @abstractmethod
    def delete(self, digest: str) -> None: ...

    @abstractmethod
    def sweep_staging(self) -> None:
        """Remove the temporary files of writers that died."""

    def stage(self, chunks: Iterable[bytes]) -> StagedBlob:
        """Write content to a temporary name. An error from `chunks` passes through as it is."""
        digest, size = hashlib.sha256(), 0
        with self._file_errors():
            path, fd = self._new_staging_file()
        try:
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                with self._file_errors():
                    while chunk:
                        chunk = chunk[os.write(fd, chunk) :]
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        finally:
            os.close(fd)
        return StagedBlob(path, digest.hexdigest(), size)

    def check_writable(self) -> None:
        """Raise `BlobStoreError` unless a blob could be written now."""
        self.discard(self.stage([bytes(64 * 1024)]))

    def discard(self, staged: StagedBlob) -> None:
        with suppress(OSError):
            staged.path.unlink()

    @abstractmethod
    def _new_staging_file(self) -> tuple[Path, int]:
        """Its path, and a descriptor for writing."""

    @abstractmethod
    def _explain(self, error: OSError) -> str:
        """The cause and the remedy, for an error from a local file."""

    @contextmanager
    def _file_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BlobStoreError(self._explain(error)) from error


def remove_abandoned(staged: Iterable[Path]) -> None:
    for path in staged:
        with suppress(FileNotFoundError, PermissionError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                path.unlink()


def expired(digest: str) -> NotFound:
    return NotFound(
        f"The blob store no longer has {digest[:12]}; files expire with their job, after "
        "SANDPOOL_RESULT_TTL_S, so read them sooner or raise it."
    )
