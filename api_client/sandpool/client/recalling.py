"""Makes a `Job` again from its record."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

from sandpool.client import waiting
from sandpool.client.core import ClientContext
from sandpool.models.case import Case, Checker
from sandpool.models.file import File
from sandpool.models.job import Job
from sandpool.store import jobs
from sandpool.store.commands import Operation, blocking
from sandpool.store.outlines import StoredSpec
from sandpool.store.records import CaseSpec, CaseSpecs, Content, ProgramSpec, Record, limits_from
from sandpool.text import decode_source


def recall(core: ClientContext, job_id: str) -> Operation[Job]:
    record = yield from jobs.read_job(job_id, "spec blobs priority metadata webhook webhook_format")
    if "blobs" not in record:
        return _Reader(None).job(record)
    reader = _Reader(waiting.blob_opener(core, (yield from waiting.blob_store(core))))
    return (yield from blocking(partial(reader.job, record)))


@dataclass(frozen=True)
class _Reader:
    open_blob: Callable[[str], BinaryIO] | None
    """None if the job has no blob."""

    def job(self, record: Record) -> Job:
        spec = StoredSpec.parse(int(record["v"]), record["spec"]).load(self._read)
        cases = CaseSpecs.model_validate_json(self._read(spec.cases)).cases if spec.cases else []
        checkers = [Checker(**self._program(each)) for each in spec.checkers]
        return Job.model_validate(
            {
                **{name: value for name, value in spec if name in Job.model_fields},
                **self._program(spec),
                "stdin": self._read(spec.stdin),
                "cases": [self._case(case, checkers) for case in cases],
                "priority": record["priority"],
                "metadata": json.loads(record.get("metadata", "{}")),
                "webhook_url": record.get("webhook"),
                "webhook_format": record.get("webhook_format"),
            }
        )

    def _program(self, spec: ProgramSpec) -> dict[str, Any]:
        return {
            "code": decode_source(self._read(spec.source)),
            "runtime": spec.runtime,
            "files": {path: self._lazy(path, each) for path, each in spec.files.items()},
            "limits": spec.run_limits,
        }

    def _case(self, case: CaseSpec, checkers: list[Checker]) -> Case:
        checker = None if case.checker is None else checkers[case.checker]
        return Case(
            name=case.name,
            stdin=self._lazy("stdin", case.stdin),
            args=case.args,
            files={path: self._lazy(path, each) for path, each in case.files.items()},
            limits=limits_from(case.limits),
            code=None if case.source is None else decode_source(self._read(case.source)),
            expected=None if case.expected is None else self._lazy("expected", case.expected),
            compare=checker.model_copy(update={"args": case.checker_args})
            if checker
            else case.compare,
            points=case.points,
        )

    def _lazy(self, path: str, content: Content) -> bytes | File:
        if content.sha256 is None or self.open_blob is None:
            return content.data
        file = File(id="", path=path, size_bytes=content.size_bytes, sha256=content.sha256)
        return file._opened_by(partial(self.open_blob, content.sha256))

    def _read(self, content: Content) -> bytes:
        found = self._lazy("", content)
        return found.read() if isinstance(found, File) else found
