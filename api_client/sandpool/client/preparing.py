"""Checks a job against its runtime, and stores what is too large for Redis."""

import difflib
import hashlib
import math
import stat
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from sandpool.errors import InvalidJob, UnknownRuntime
from sandpool.models.base import KIB, MIB, size_text
from sandpool.models.file import File
from sandpool.models.job import Job
from sandpool.models.limits import Limits, check_ceilings, overlay
from sandpool.models.paths import check_tree
from sandpool.models.runtime import RuntimeInfo
from sandpool.store import blobs
from sandpool.store.blob_dir import BlobDir
from sandpool.store.records import INLINE_BYTES, Content, JobSpec
from sandpool.store.steps import Steps, blocking
from sandpool.text import encode_source

INLINE_BYTES_PER_JOB = 2 * INLINE_BYTES
_PAGE = 4 * KIB

_Source = str | bytes | Path | File


def check(job: Job, runtimes: Mapping[str, RuntimeInfo]) -> Limits:
    """Raise `InvalidJob` unless the job can run. Returns the limits that it will have."""
    runtime = runtimes.get(job.runtime)
    if runtime is None:
        close = difflib.get_close_matches(job.runtime.lower(), runtimes, n=1)
        guess = f" (did you mean {close[0]!r}?)" if close else ""
        raise UnknownRuntime(
            f"There is no runtime {job.runtime!r}{guess}; choose from {', '.join(runtimes)}, or "
            "add it to the workers' SANDPOOL_RUNTIMES file."
        )
    if job.echo_last and not runtime.echoes:
        raise InvalidJob(f"echo_last works only with Python, not {job.runtime!r}; leave it out.")
    try:
        check_tree([runtime.source, *job.files])
    except ValueError:
        raise InvalidJob(
            f"The job's code is saved as {runtime.source!r}, so `files` cannot use that name; "
            "rename the file."
        ) from None
    limits = overlay(runtime.limits, job.limits)
    check_ceilings(limits, runtime.ceilings, runtime.name)
    return _with_room_for_files(job, limits, runtime)


def _with_room_for_files(job: Job, limits: Limits, runtime: RuntimeInfo) -> Limits:
    sizes = map(_size_of, [job.code, *job.files.values()])
    taken = sum(math.ceil(size / _PAGE) * _PAGE for size in sizes)
    needed_mb = taken // MIB + 1
    ceiling_mb = runtime.ceilings.disk_mb
    if needed_mb > ceiling_mb:
        raise InvalidJob(
            f"The job's files take {size_text(taken)}, over the ceiling of {ceiling_mb} MiB for "
            f"runtime {runtime.name!r}; send less, or have the operator mount them as a volume."
        )
    if "disk_mb" not in job.limits.model_fields_set and needed_mb * 2 > limits.disk_mb:
        return overlay(limits, Limits(disk_mb=min(limits.disk_mb + needed_mb, ceiling_mb)))
    if needed_mb > limits.disk_mb:
        raise InvalidJob(
            f"The job's files take {size_text(taken)}, which limits.disk_mb of {limits.disk_mb} "
            "cannot hold; raise it, or leave it out."
        )
    return limits


def _size_of(source: _Source) -> int:
    if isinstance(source, File):
        return source.size_bytes
    if not isinstance(source, Path):
        return len(source if isinstance(source, bytes) or source.isascii() else source.encode())
    try:
        info = source.stat()
    except OSError as error:
        raise _unreadable(source, error) from None
    if not stat.S_ISREG(info.st_mode):
        raise InvalidJob(f"{source} is not a regular file; give each file by itself, or its bytes.")
    return info.st_size


def _unreadable(path: Path, error: OSError) -> InvalidJob:
    return InvalidJob(f"Cannot read {path} ({error.strerror}); check the path.")


def _chunks_of(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from iter(partial(file.read, MIB), b"")
    except OSError as error:
        raise _unreadable(path, error) from None


class Packer:
    """Makes the specs of one submission. Content that several jobs share is written once."""

    def __init__(self, store: Path, inline_bytes_per_job: int = INLINE_BYTES_PER_JOB) -> None:
        self._store = store
        self._inline_bytes_per_job = inline_bytes_per_job
        self._inline_left = 0
        self._folder: BlobDir | None = None
        self._stored: dict[bytes | Path, Content] = {}

    def pack(self, job: Job, runtime: RuntimeInfo, limits: Limits) -> Steps[JobSpec]:
        self._inline_left = self._inline_bytes_per_job
        source = yield from self._content(encode_source(job.code, runtime.source))
        stdin = yield from self._content(job.stdin)
        files = {}
        for path, given in job.files.items():
            files[path] = yield from self._content(given)
        return JobSpec(
            runtime=runtime.name,
            source=source,
            stdin=stdin,
            args=job.args,
            env=job.env,
            files=files,
            limits=dict(limits),
            echo_last=job.echo_last,
        )

    def _content(self, source: _Source) -> Steps[Content]:
        if isinstance(source, File):
            return Content(sha256=source.sha256, blob_bytes=source.size_bytes)
        if isinstance(source, str):
            source = source.encode()
        if _size_of(source) <= min(INLINE_BYTES, self._inline_left):
            if isinstance(source, Path):
                source = yield from blocking(partial(b"".join, _chunks_of(source)))
            self._inline_left -= len(source)
            return Content(data=source)
        if source not in self._stored:
            self._stored[source] = yield from self._put(source)
        return self._stored[source]

    def _put(self, source: bytes | Path) -> Steps[Content]:
        folder = self._folder = self._folder or (yield from blobs.find(self._store))
        if isinstance(source, Path):
            return (yield from blobs.put(folder, _chunks_of(source)))
        digest = yield from blocking(lambda: hashlib.sha256(source).hexdigest())
        yield from blobs.reserve([digest])
        if (yield from blocking(lambda: folder.has(digest))):
            return Content(sha256=digest, blob_bytes=len(source))
        return (yield from blobs.put(folder, [source]))
