"""Makes the spec of a checked job, and stores what is too large for Redis."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from sandpool.client.checking import case_files_bytes, judged_bytes, limits_of, size_of, unreadable
from sandpool.models.base import KIB, MIB
from sandpool.models.case import Case, Checker, Compare
from sandpool.models.file import File
from sandpool.models.inputs import FileContent
from sandpool.models.job import Job
from sandpool.models.limits import given_limits
from sandpool.models.runtime import RuntimeInfo
from sandpool.settings import BlobStore
from sandpool.store import blobs
from sandpool.store.blob_folder import BlobFolder
from sandpool.store.records import (
    INLINE_BYTES,
    CaseSpec,
    CaseSpecs,
    Content,
    JobSpec,
    ProgramSpec,
    to_json,
)
from sandpool.store.steps import Steps, blocking
from sandpool.text import encode_source

INLINE_BYTES_PER_JOB = 2 * INLINE_BYTES
_SHARED_ABOVE_BYTES = 4 * KIB
"""Many jobs use the same test data, so any that fills a disk block is a blob, and stored once."""


class Packer:
    """Makes the specs of one submission."""

    def __init__(
        self, store: BlobStore, runtimes: Mapping[str, RuntimeInfo], inline_bytes_per_job: int
    ) -> None:
        self._store = store
        self._runtimes = runtimes
        self._inline_bytes_per_job = inline_bytes_per_job
        self._inline_left = 0
        self._digests: set[str] = set()
        self._folder: BlobFolder | None = None
        self._stored: dict[bytes | Path, Content] = {}

    def pack(self, job: Job) -> Steps[tuple[JobSpec, set[str]]]:
        """The spec, and every blob that it leads to."""
        self._inline_left, self._digests = self._inline_bytes_per_job, set()
        largest_case = case_files_bytes(job)
        program = yield from self._program(job, largest_case)
        stdin = yield from self._in_record(job.stdin)
        cases, checkers = yield from self._cases(job)
        spec = JobSpec(
            **dict(program),
            stdin=stdin,
            args=job.args,
            compile_args=job.compile_args,
            env=job.env,
            stack_kb=job.stack_kb,
            max_file_kb=job.max_file_kb,
            merge_stderr=job.merge_stderr,
            echo_last=job.echo_last,
            cases=cases,
            case_files_bytes=max(largest_case, judged_bytes(job)),
            checkers=checkers,
            stop_on_failure=job.stop_on_failure,
        )
        return spec, self._digests

    def contents(
        self, given: Mapping[str, FileContent]
    ) -> Steps[tuple[dict[str, Content], set[str]]]:
        """Content for one call on a session, and the blobs that it names."""
        self._inline_left, self._digests = self._inline_bytes_per_job, set()
        stored = {}
        for path, source in given.items():
            stored[path] = yield from self._in_record(source)
        return stored, self._digests

    def _program(self, program: Job | Checker, further_bytes: int) -> Steps[ProgramSpec]:
        runtime = self._runtimes[program.runtime]
        source = yield from self._in_record(encode_source(program.code, runtime.source))
        files = {}
        for path, given in program.files.items():
            files[path] = yield from self._in_record(given)
        limits = dict(limits_of(program, runtime, further_bytes))
        return ProgramSpec(runtime=runtime.name, source=source, files=files, limits=limits)

    def _cases(self, job: Job) -> Steps[tuple[Content | None, list[ProgramSpec]]]:
        if not job.cases:
            return None, []
        given: list[Checker] = []
        cases = []
        for number, case in enumerate(job.cases, 1):
            spec = yield from self._case(case, number, self._runtimes[job.runtime].source)
            if isinstance(case.compare, Checker):
                # Checkers that differ only in their arguments are compiled once.
                bare = case.compare.model_copy(update={"args": []})
                given += [] if bare in given else [bare]
                judged = {"checker": given.index(bare), "checker_args": case.compare.args}
                spec = spec.model_copy(update=judged)
            cases.append(spec)
        checkers = []
        for checker in given:
            checkers.append((yield from self._program(checker, judged_bytes(job))))
        listed = to_json(CaseSpecs(cases=cases))
        return (yield from self._in_record(listed, _SHARED_ABOVE_BYTES)), checkers

    def _case(self, case: Case, number: int, source_name: str) -> Steps[CaseSpec]:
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
            compare=case.compare if isinstance(case.compare, Compare) else Compare(),
            points=case.points,
        )

    def _in_record(self, source: FileContent, most_inline: int = INLINE_BYTES) -> Steps[Content]:
        content = yield from self._content(source, min(most_inline, self._inline_left))
        self._inline_left -= len(content.data)
        return content

    def _content(self, source: FileContent, most_inline: int) -> Steps[Content]:
        if isinstance(source, str):
            source = source.encode()
        if isinstance(source, File):
            content = Content(sha256=source.sha256, blob_bytes=source.size_bytes)
        elif size_of(source) > most_inline:
            if source not in self._stored:
                self._stored[source] = yield from self._put(source)
            content = self._stored[source]
        elif isinstance(source, Path):
            return Content(data=(yield from blocking(partial(b"".join, chunks_of(source)))))
        else:
            return Content(data=source)
        self._digests.add(content.digest)
        return content

    def _put(self, source: bytes | Path) -> Steps[Content]:
        """Content that the store has already is read, but not written again."""
        folder = self._folder = self._folder or (yield from blobs.find(self._store))
        known = yield from blocking(partial(_describe, source))
        yield from blobs.reserve([known.digest])
        if (yield from blocking(partial(folder.has, known.digest))):
            return known
        return (yield from blobs.put(folder, chunks_of(source)))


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
