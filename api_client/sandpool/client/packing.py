"""Makes the spec of a checked job, and stores what is too large for Redis."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pydantic import ValidationError

from sandpool.client.checking import (
    Checkers,
    case_files_bytes,
    judged_bytes,
    limits_of,
    size_of,
    unreadable,
)
from sandpool.errors import InvalidJob
from sandpool.formatting import KIB, MIB
from sandpool.models.case import Case, Checker, Compare
from sandpool.models.file import File
from sandpool.models.inputs import FileContent
from sandpool.models.job import Job
from sandpool.models.limits import given_limits
from sandpool.models.runtime import RuntimeInfo
from sandpool.settings import BlobLocation
from sandpool.store import blobs
from sandpool.store.blobs.base import BlobStorage
from sandpool.store.commands import Operation, blocking
from sandpool.store.outlines import BLOB_FORMAT, INLINE_FORMAT, Outline, spec_lines
from sandpool.store.records import (
    INLINE_BYTES,
    CaseSpec,
    Content,
    JobSpec,
    ProgramSpec,
    cases_json,
    to_json,
)
from sandpool.text import encode_source

_INLINE_BYTES_PER_JOB = 2 * INLINE_BYTES
_SHARED_ABOVE_BYTES = 4 * KIB
"""Many jobs use the same test data, so any that fills a disk block is a blob, and stored once."""

_SPEC_BYTES_PER_JOB = 256 * KIB
"""A larger spec is a blob. This has room for all inline content and 1,000 pointers to blobs."""
_INLINE_BYTES_PER_BATCH = 32 * MIB
_SPEC_BYTES_PER_BATCH = 64 * MIB
_PROGRAM_BYTES, _POINTER_BYTES = 200, 100
"""About what a program's limits, and a pointer to a blob, take in a spec."""
_MANY_BLOBS = 20_000
_GATHERED_BYTES = 32 * MIB

_empty, _default_compare = cache(Content), cache(Compare)


@dataclass(frozen=True)
class Packed:
    spec: JobSpec
    job_format: int
    stored: str
    """The record's `spec` field."""
    digests: set[str]
    """Every blob that it leads to."""


@dataclass(frozen=True)
class CallBlobs:
    """The blobs that one call on a session names. The call takes over their reservation."""

    reservation_id: str
    digests: set[str]


class Packer:
    """Makes the specs of one submission, whose `jobs` share a bounded room in Redis."""

    def __init__(
        self, store: BlobLocation, runtimes: Mapping[str, RuntimeInfo], jobs: int = 1
    ) -> None:
        self.reservation = blobs.Reservation()
        """Holds all that this packer stores. Release it once a record names the blobs."""
        self._store = store
        self._runtimes = runtimes
        self._inline_bytes_per_job = min(_INLINE_BYTES_PER_JOB, _INLINE_BYTES_PER_BATCH // jobs)
        self._spec_bytes_per_job = min(_SPEC_BYTES_PER_JOB, _SPEC_BYTES_PER_BATCH // jobs)
        self._inline_left = 0
        self._gathers = False
        """Whether small content stays in the spec, and shares its blob, past `_inline_left`."""
        self._gathered_bytes = 0
        self._digests: set[str] = set()
        self._folder: BlobStorage | None = None
        self._stored: dict[str | bytes | Path, Content] = {}

    def pack(self, job: Job) -> Operation[Packed]:
        self._inline_left, self._digests = self._inline_bytes_per_job, set()
        spec = yield from self._spec(job)
        lines = spec_lines(spec)
        if sum(map(len, lines)) <= self._spec_bytes_per_job:
            stored = to_json(spec) if spec.checkers else lines[0].decode()
            return Packed(spec, INLINE_FORMAT, stored, self._digests)
        blob = yield from self._put(b"\n".join(lines))
        outline = to_json(Outline.of(spec, blob))
        return Packed(spec, BLOB_FORMAT, outline, self._digests | {blob.digest})

    def contents(
        self, given: Mapping[str, FileContent]
    ) -> Operation[tuple[dict[str, Content], CallBlobs]]:
        """Content for one call on a session, and the blobs that it names."""
        self._inline_left, self._digests = self._inline_bytes_per_job, set()
        stored = {}
        for path, source in given.items():
            stored[path] = yield from self._in_record(source)
        return stored, CallBlobs(self.reservation.id, self._digests)

    def _spec(self, job: Job) -> Operation[JobSpec]:
        checkers = Checkers(self._runtimes)
        indexes = [
            checkers.add(case.compare) if isinstance(case.compare, Checker) else None
            for case in job.cases
        ]
        # A blob costs a synced write and a pin in Redis, which is too much for each of very many
        # small files.
        too_many = _bytes_with_pointers([job, *checkers.distinct]) > self._spec_bytes_per_job
        self._gathers = too_many or len(self._stored) > _MANY_BLOBS
        largest_case, largest_judged = case_files_bytes(job), judged_bytes(job)
        program = yield from self._program(job, largest_case)
        stdin = yield from self._in_record(job.stdin)
        cases, checker_specs = [], []
        for number, (case, index) in enumerate(zip(job.cases, indexes, strict=True), 1):
            source_name = self._runtimes[job.runtime].source
            cases.append((yield from self._case(case, number, source_name, index)))
        for checker in checkers.distinct:
            checker_specs.append((yield from self._program(checker, largest_judged)))
        listed = None
        if cases:
            listed = yield from self._in_record(cases_json(cases), _SHARED_ABOVE_BYTES)
        return JobSpec(
            **dict(program),
            stdin=stdin,
            args=job.args,
            compile_args=job.compile_args,
            env=job.env,
            stack_kb=job.stack_kb,
            max_file_kb=job.max_file_kb,
            merge_stderr=job.merge_stderr,
            echo_last=job.echo_last,
            cases=listed,
            case_files_bytes=max(largest_case, largest_judged),
            checkers=checker_specs,
            stop_on_failure=job.stop_on_failure,
        )

    def _program(self, program: Job | Checker, further_bytes: int) -> Operation[ProgramSpec]:
        runtime = self._runtimes[program.runtime]
        source = yield from self._in_record(encode_source(program.code, runtime.source))
        files = {}
        for path, given in program.files.items():
            files[path] = yield from self._in_record(given)
        limits = limits_of(program, runtime, further_bytes).__dict__
        return ProgramSpec(runtime=runtime.name, source=source, files=files, limits=limits)

    def _case(
        self, case: Case, number: int, source_name: str, checker: int | None
    ) -> Operation[CaseSpec]:
        shared = partial(self._content, most_inline=_SHARED_ABOVE_BYTES)
        files = {}
        for path, given in case.files.items():
            files[path] = yield from shared(given)
        code = None if case.code is None else encode_source(case.code, source_name)
        return CaseSpec(
            name=case.name or str(number),
            stdin=(yield from shared(case.stdin)),
            args=case.args,
            files=files,
            limits=given_limits(case.limits),
            source=None if code is None else (yield from shared(code)),
            expected=None if case.expected is None else (yield from shared(case.expected)),
            compare=case.compare if isinstance(case.compare, Compare) else _default_compare(),
            checker=checker,
            checker_args=case.compare.args if isinstance(case.compare, Checker) else [],
            points=case.points,
        )

    def _in_record(
        self, source: FileContent, most_inline: int = INLINE_BYTES
    ) -> Operation[Content]:
        most_inline = min(most_inline, self._inline_left)
        if self._gathers and self._gathered_bytes < _GATHERED_BYTES:
            most_inline = max(most_inline, _SHARED_ABOVE_BYTES)
        content = yield from self._content(source, most_inline)
        self._gathered_bytes += max(0, len(content.data) - self._inline_left)
        self._inline_left = max(0, self._inline_left - len(content.data))
        return content

    def _content(self, source: FileContent, most_inline: int) -> Operation[Content]:
        if isinstance(source, File):
            content = blob_of(source)
        elif not source:
            return _empty()
        elif size_of(source) > most_inline:
            if source not in self._stored:
                self._stored[source] = yield from self._put(_encoded(source))
            content = self._stored[source]
        elif isinstance(source, Path):
            return Content(data=(yield from blocking(partial(b"".join, chunks_of(source)))))
        else:
            return Content(data=source.encode() if isinstance(source, str) else source)
        self._digests.add(content.digest)
        return content

    def _put(self, source: bytes | Path) -> Operation[Content]:
        """Content that the store has already is read, but not written again."""
        folder = self._folder = self._folder or (yield from blobs.find(self._store))
        known = yield from blocking(partial(_describe, source))
        yield from blobs.reserve([known.digest], self.reservation)
        if (yield from blocking(partial(folder.has, known.digest))):
            return known
        return (yield from blobs.put(folder, chunks_of(source), self.reservation))


def blob_of(file: File) -> Content:
    """The pointer to a file's blob. Raises `InvalidJob` if its digest is malformed."""
    try:
        return Content(sha256=file.sha256, blob_bytes=file.size_bytes)
    except ValidationError:
        raise InvalidJob(
            f"The sha256 of the file {file.path[:80]!r} is not 64 lowercase hex digits; pass a "
            "file from a result or from `upload`, or pass its bytes."
        ) from None


def _bytes_with_pointers(programs: list[Job | Checker]) -> int:
    """About how large a spec would be if each source and file of its programs were a blob."""
    return sum(
        _PROGRAM_BYTES + _POINTER_BYTES * (1 + len(program.files)) + sum(map(len, program.files))
        for program in programs
    )


def _encoded(source: str | bytes | Path) -> bytes | Path:
    return source.encode() if isinstance(source, str) else source


def _describe(source: bytes | Path) -> Content:
    digest, size_bytes = hashlib.sha256(), 0
    for chunk in chunks_of(source):
        digest.update(chunk)
        size_bytes += len(chunk)
    return Content(sha256=digest.hexdigest(), blob_bytes=size_bytes)


def chunks_of(source: bytes | Path) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield source
        return
    try:
        with source.open("rb") as file:
            yield from iter(partial(file.read, MIB), b"")
    except OSError as error:
        raise unreadable(source, error) from None
