"""Claims, renews and finishes jobs for a worker. A typed wrapper of lua/lifecycle.lua."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sandpool.models.result import FINAL_STATUSES
from sandpool.store import output
from sandpool.store.commands import Operation, as_fields, call
from sandpool.store.queues import parse_queue
from sandpool.store.records import StoredRun, blob_arguments

LEASE_S = 6
"""Also in lua/prelude.lua."""

LeaseState = Literal["held", "cancel", "lost"]


@dataclass(frozen=True)
class QueuedJob:
    """A queued job, as a worker sees it before claiming it."""

    runtime: str
    priority: str
    tier: str
    job_format: int
    spec_json: str
    needs_blobs: bool
    queue_ahead: str | None
    """Another format's queue of the same tier and runtime, if that holds an older message."""


@dataclass(frozen=True)
class Lease:
    """The right to write one attempt's result."""

    job_id: str
    token: str
    attempt: int
    waited_s: float
    resumes: bool = False
    """Whether the attempt began earlier, and made way."""
    progress_json: str = field(default="", repr=False)
    """The `Progress` that an earlier stint saved."""
    owner: str = ""
    max_job_s: float | None = None


@dataclass(frozen=True)
class ExpiredLease:
    """An attempt whose worker stopped renewing its lease."""

    job_id: str
    task_id: str
    runtime: str
    owner: str
    status: str


@dataclass(frozen=True)
class ReapResult:
    """What one run of the reaper found."""

    settled: bool
    """Whether Redis has been reachable for long enough to tell a dead worker from a live one."""
    expired: list[ExpiredLease]
    lost: list[str]
    """The jobs whose message was lost, and has been sent again."""


def peek(job_id: str) -> Operation[QueuedJob | None]:
    """The job, if it waits for a worker and is in a format that this release reads."""
    job = as_fields((yield from call("peek", id=job_id)) or [])
    if not job:
        return None
    tier, runtime = parse_queue(job["queue"])
    needs_blobs, ahead = job["needs_blobs"] == "1", job["queue_ahead"] or None
    return QueuedJob(runtime, job["priority"], tier, int(job["v"]), job["spec"], needs_blobs, ahead)


def put_back(job_id: str) -> Operation[None]:
    """Return the job's message to the head of its queue."""
    yield from call("put_back", id=job_id)


def decline(job_id: str, worker: str) -> Operation[None]:
    """Leave the job to other workers. It goes to the back of its queue a little later."""
    yield from call("decline", id=job_id, worker=worker)


def claim(job_id: str, worker: str, task_id: str = "") -> Operation[Lease | None]:
    """Start an attempt, or resume one that made way, unless the job is not waiting."""
    token = uuid.uuid4().hex
    reply = yield from call("claim", id=job_id, lease=token, worker=worker, task=task_id)
    if not reply:
        return None
    terms = as_fields(reply)
    return Lease(
        job_id,
        token,
        attempt=terms["attempt"],
        waited_s=terms["waited_ms"] / 1000,
        resumes=bool(terms["resumes"]),
        progress_json=terms["progress"],
        owner=terms["owner"],
        max_job_s=float(terms["max_job_s"]) if terms["max_job_s"] else None,
    )


def renew(leases: Sequence[Lease]) -> Operation[list[LeaseState]]:
    pairs = [{"id": lease.job_id, "lease": lease.token} for lease in leases]
    return [answer.decode() for answer in (yield from call("renew", leases=pairs))]


def add_output(lease: Lease, chunks: list[output.Chunk]) -> Operation[None]:
    yield from _call("output", lease, chunks=output.pack(chunks))


def attach_blobs(lease: Lease, sizes: Mapping[str, int]) -> Operation[None]:
    """Keep committed blobs for as long as the job's record, however long it goes on running."""
    if sizes:
        yield from _call("attach_blobs", lease, **blob_arguments(sizes))


def finish(
    lease: Lease, run: StoredRun, unsent: Sequence[output.Chunk] = (), cpu_s: float | None = None
) -> Operation[bool]:
    """Store the result, whose blobs must be committed. Return False if the lease was lost.

    `cpu_s` is for the owner's usage, if compilers and checkers have added to the run's own.
    """
    args = output.result_arguments(run, unsent, run.cpu_s if cpu_s is None else cpu_s)
    return bool((yield from _call("finish", lease, status=run.status, message=run.message, **args)))


def give_up(
    lease: Lease, cause: str, *, back_off: bool = True, needs_blobs: bool = False
) -> Operation[str | None]:
    """End an attempt that failed through a fault in sandpool. Return the job's new status."""
    status = yield from _call(
        "give_up", lease, cause=cause, back_off=back_off, needs_blobs=needs_blobs
    )
    return status.decode() if status else None


def reap() -> Operation[ReapResult]:
    """Requeue jobs whose worker or message was lost, and act on every timer that is due."""
    settled, rows, lost = yield from call("reap", final_statuses=list(FINAL_STATUSES))
    expired = [ExpiredLease(**as_fields(row)) for row in rows]
    return ReapResult(bool(settled), expired, [id.decode() for id in lost])


def _call(operation: str, lease: Lease, **args: Any) -> Operation[Any]:
    return call(operation, id=lease.job_id, lease=lease.token, **args)
