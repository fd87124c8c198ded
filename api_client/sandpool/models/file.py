"""Files that jobs produce or users upload, kept in the blob store."""

import os
import shutil
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Self

from pydantic import PrivateAttr

from sandpool.errors import NotFound
from sandpool.models.base import Frozen


class File(Frozen):
    """A file that a job produced. It can be read, or given to another job, until it expires."""

    id: str
    path: str
    """Its path in the workspace."""
    size_bytes: int
    sha256: str

    _opener: Callable[[], BinaryIO] | None = PrivateAttr(default=None)

    def open(self) -> BinaryIO:
        """Open the content as a binary stream."""
        if self._opener is None:
            raise NotFound(
                f"{self.path!r} is a copy of a file's description; read the file from "
                "`client.job(id).result().files`."
            )
        return self._opener()

    def read(self) -> bytes:
        """The whole content."""
        with self.open() as stream:
            return stream.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        """The whole content as text, with U+FFFD for each bad byte."""
        return self.read().decode(encoding, errors="replace")

    def save(self, destination: str | os.PathLike[str]) -> Path:
        """Copy the content to the file `destination`, making its folders."""
        target = Path(destination)
        with self.open() as stream:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        return target

    def _opened_by(self, opener: Callable[[], BinaryIO]) -> Self:
        self._opener = opener
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash((self.id, self.sha256))  # A job that is read back has files without ids.


class StoredFile(File):
    """A file from `Client.upload`. Its id is random, and its `path` is the name it was given."""

    created_at: datetime
    expires_at: datetime
