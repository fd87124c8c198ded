"""Lets a job with cases make way, and resume later. A typed wrapper of lua/stints.lua.

A stint is the time from a job's claim until it ends or makes way.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError

from sandpool.store import output
from sandpool.store.commands import Operation, call
from sandpool.store.leases import Lease
from sandpool.store.records import StoredRun, to_json

Role = Literal["program", "checker"]


class Progress(StoredRun):
    """What a job's stints have done. Read as a `StoredRun`, it is the result of a cancelled job."""

    v: Literal[1]
    used_s: float
    """What counts towards `max_job_s`."""
    used_cpu_s: float
    prepared: list[Role]
    """What has been compiled before."""


def progress_of(lease: Lease) -> Progress | None:
    """None if there is none that this release reads. The job then starts from its first case."""
    try:
        return Progress.model_validate_json(lease.progress_json) if lease.progress_json else None
    except ValidationError:
        return None


def save_progress(lease: Lease, progress: Progress) -> Operation[None]:
    """Replace the job's progress. Its list of cases must be committed, if that is a blob."""
    yield from call(
        "save_progress",
        id=lease.job_id,
        lease=lease.token,
        progress=to_json(progress),
        blob="".join(progress.digests),
        cpu_ms=round(progress.used_cpu_s * 1000),
    )


def make_way(lease: Lease, cause: str, unsent: Sequence[output.Chunk] = ()) -> Operation[str]:
    """Queue the job again without ending its attempt. Returns `queued`, or `cancelled`."""
    status = yield from call(
        "make_way", id=lease.job_id, lease=lease.token, cause=cause, last_output=output.pack(unsent)
    )
    return status.decode() if status else "queued"


def is_awaited(lease: Lease) -> Operation[bool]:
    """Whether it is another owner's turn to have this job's slot."""
    return bool((yield from call("is_awaited", id=lease.job_id, lease=lease.token)))
