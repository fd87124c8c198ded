"""Makes a `Result` from a finished job's record."""

import json
from collections.abc import Callable
from typing import Any

from sandpool.models.file import File
from sandpool.models.result import Result, output_text
from sandpool.store.jobs import Record
from sandpool.store.records import Content, StoredRun

RESULT_FIELDS = "status message result attempts metadata submitted_at started_at finished_at"


def stored_run(record: Record) -> StoredRun:
    """The run. A job that was cancelled or given up on may have had none."""
    if "result" in record:
        return StoredRun.model_validate_json(record["result"])
    return StoredRun.model_validate({"status": record["status"], "message": record["message"]})


def to_result(
    job_id: str, record: Record, run: StoredRun, read: Callable[[Content], bytes]
) -> Result:
    """The result, with files that cannot be opened yet."""
    waited_until = record.get("started_at") or record["finished_at"]
    return Result(
        **_run_fields(job_id, run, read),
        job_id=job_id,
        queue_s=max(0, int(waited_until) - int(record["submitted_at"])) / 1000,
        attempts=int(record["attempts"]),
        metadata=json.loads(record.get("metadata", "{}")),
    )


def _run_fields(run_id: str, run: StoredRun, read: Callable[[Content], bytes]) -> dict[str, Any]:
    stdout, stderr = read(run.stdout), read(run.stderr)
    files = {
        path: File(id=f"{run_id}.{n}", path=path, size_bytes=blob.size_bytes, sha256=blob.digest)
        for n, (path, blob) in enumerate(run.files.items())
    }
    return dict(run) | {
        "stdout": output_text(stdout, run.stdout_truncated),
        "stderr": output_text(stderr, run.stderr_truncated),
        "stdout_bytes": stdout,
        "stderr_bytes": stderr,
        "truncated": run.stdout_truncated or run.stderr_truncated,
        "files": files,
    }
