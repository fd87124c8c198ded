"""Keeps each image unpacked once, for all of a host's workers.

    roots/
        lock                    held to unpack or to remove, by one worker at a time
        staging/                what that worker is making or deleting
        IMAGE_ID-FIRST_UID/
            image.json          each worker that uses the root holds a shared lock on this
            rootfs/

A root appears and disappears by a rename, so no worker ever sees part of one.
"""

import os
import shutil
import tarfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from sandpool_worker.engines.oci import linux
from sandpool_worker.engines.oci.locks import FileLock, await_lock, lock
from sandpool_worker.engines.oci.unpack import unpack
from sandpool_worker.sandbox.engine import Image
from sandpool_worker.sandbox.interface import EngineError

_FORMAT = 1
_RECORD = "image.json"
_KEEP_UNUSED_S = 7 * 86400

Export = Callable[[], AbstractContextManager[tuple[IO[bytes], list[str]]]]
"""Opens an image's files as a tar stream, and gives its variables."""


class _Record(BaseModel):
    format: int
    first_uid: int
    image: Image
    env: list[str]
    unpacked_at: float


@dataclass(frozen=True)
class Root:
    """An unpacked image, which no worker removes while this object lives."""

    name: str
    image: Image
    env: list[str]
    hold: FileLock

    def mark_used(self) -> None:
        with suppress(OSError):
            os.utime(self.hold.file.fileno())


class Roots:
    """The unpacked images in one folder."""

    def __init__(self, folder: Path, first_uid: int) -> None:
        self.folder = folder
        self._first_uid = first_uid
        self._staging = folder / "staging"
        folder.mkdir(exist_ok=True)

    def find(self, image: Image) -> Root | None:
        return self._hold(self._name(image))

    def newest(self, tag: str) -> Root | None:
        """The root that was last unpacked under this tag."""
        found = [
            (record.unpacked_at, name)
            for name, record in self._records().items()
            if (record.image.tag, record.first_uid) == (tag, self._first_uid)
        ]
        return self._hold(max(found)[1]) if found else None

    def unpack(self, image: Image, export: Export) -> Root:
        """Its root, which is made unless another worker was first. Raises `EngineError`."""
        try:
            with await_lock(self.folder / "lock"):
                if not (root := self.find(image)):
                    self._make(image, export)
                    root = self.find(image)
        except (OSError, tarfile.TarError) as error:
            raise EngineError(
                f"{image.tag} could not be unpacked in {self.folder} ({error}); make room there, "
                "or set SANDPOOL_OCI_DIR."
            ) from error
        assert root
        return root

    def remove_unused(self, in_docker: Callable[[Collection[str]], Mapping[str, str]]) -> None:
        """Remove each root that no worker holds, if Docker has dropped its image or a week passed.

        `in_docker` gives the present image id of each of these tags, if it has one.
        """
        if not (held := lock(self.folder / "lock", create=True)):
            return
        with held:
            self._clear_staging()
            records = self._records()
            current = in_docker({record.image.tag for record in records.values()})
            for name, record in records.items():
                path = self.folder / name
                idle_s = time.time() - (path / _RECORD).stat().st_mtime
                if current.get(record.image.tag) == record.image.id and idle_s < _KEEP_UNUSED_S:
                    continue
                if alone := lock(path / _RECORD):
                    with alone:
                        path.rename(self._staging)
                    self._clear_staging()

    def _make(self, image: Image, export: Export) -> None:
        staging = self._staging
        self._clear_staging()
        try:
            staging.mkdir()
            with export() as (archive, env):
                unpack(archive, staging / "rootfs", self._first_uid)
            record = _Record(
                format=_FORMAT,
                first_uid=self._first_uid,
                image=image,
                env=env,
                unpacked_at=time.time(),
            )
            (staging / _RECORD).write_text(record.model_dump_json())
            linux.sync_filesystem(staging)  # Or a power cut could leave a root of empty files.
            staging.rename(self.folder / self._name(image))
        finally:
            self._clear_staging()

    def _clear_staging(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._staging)

    def _name(self, image: Image) -> str:
        return f"{image.id.rpartition(':')[2][:32]}-{self._first_uid}-v{_FORMAT}"

    def _hold(self, name: str) -> Root | None:
        if not (hold := lock(self.folder / name / _RECORD, shared=True, wait=True)):
            return None
        record = _Record.model_validate_json(hold.file.readall())
        return Root(name, record.image, record.env, hold)

    def _records(self) -> dict[str, _Record]:
        """Roots in another release's format are left to that release."""
        records = {}
        for path in self.folder.glob(f"*-v{_FORMAT}/{_RECORD}"):
            with suppress(FileNotFoundError, ValidationError):
                records[path.parent.name] = _Record.model_validate_json(path.read_bytes())
        return records
