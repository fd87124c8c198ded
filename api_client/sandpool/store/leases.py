"""A worker's side of a job's record. The rules are in lua/lifecycle.lua; this adds types."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from sandpool.models.result import FINAL_STATUSES
from sandpool.store import output
from sandpool.store.commands import Operation, call
from sandpool.store.queues import parse_queue
from sandpool.store.records import StoredRun, to_json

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


@dataclass(frozen=True)
class ExpiredLease:
    """An attempt whose worker stopped renewing its lease."""

    job_id: str
    task_id: str
    runtime: str
    status: str


@dataclass(frozen=True)
class ReapResult:
    settled: bool
    """Whether Redis has been reachable for long enough to tell a dead worker from a live one."""
    lapsed: list[ExpiredLease]
    lost: list[str]


def peek(job_id: str) -> Operation[QueuedJob | None]:
    """The job, if it waits for a worker and is in a format that this release reads."""
    row = yield from call("peek", job_id)
    if not row:
        return None
    queue, priority, job_format, spec, queue_ahead = (part.decode() for part in row[:5])
    tier, runtime = parse_queue(queue)
    return QueuedJob(
        runtime, priority, tier, int(job_format), spec, bool(row[5]), queue_ahead or None
    )


def put_back(job_id: str) -> Operation[None]:
    """Return the job's message to the head of its queue."""
    yield from call("put_back", job_id)


def decline(job_id: str) -> Operation[None]:
    """Leave the job to other workers. It goes to the back of its queue a little later."""
    yield from call("decline", job_id)


def claim(job_id: str, worker: str, task_id: str = "") -> Operation[Lease | None]:
    """Start an attempt, unless the job is not waiting for one."""
    token = uuid.uuid4().hex
    reply = yield from call("claim", job_id, token, worker, task_id)
    return Lease(job_id, token, reply[0], reply[1] / 1000) if reply else None


def renew(leases: Sequence[Lease]) -> Operation[list[LeaseState]]:
    pairs = [part for lease in leases for part in (lease.job_id, lease.token)]
    return [answer.decode() for answer in (yield from call("renew", *pairs))]


def add_output(lease: Lease, chunks: list[output.Chunk]) -> Operation[None]:
    yield from call("output", lease.job_id, lease.token, output.pack(chunks))


def attach_blobs(lease: Lease, digests: Collection[str]) -> Operation[None]:
    """Keep committed blobs for as long as the job's record, however long it goes on running."""
    if digests:
        yield from call("attach_blobs", lease.job_id, lease.token, " ".join(digests))


def finish(lease: Lease, run: StoredRun, unsent: Sequence[output.Chunk] = ()) -> Operation[bool]:
    """Store the result, whose blobs must be committed. Return False if the lease was lost."""
    accepted = yield from call(
        "finish",
        *(lease.job_id, lease.token, run.status, run.message, to_json(run), " ".join(run.digests)),
        *(int(run.interleaves), output.pack(unsent) if run.interleaves else b""),
    )
    return bool(accepted)


def give_up(
    lease: Lease, cause: str, *, back_off: bool = True, needs_blobs: bool = False
) -> Operation[str | None]:
    """End an attempt that failed through our fault. Return the job's new status."""
    status = yield from call(
        "give_up", lease.job_id, lease.token, cause, int(back_off), int(needs_blobs)
    )
    return status.decode() if status else None


def reap() -> Operation[ReapResult]:
    """Move on every job that nobody else is moving."""
    settled, lapsed, lost = yield from call("reap", *FINAL_STATUSES)
    lapses = [ExpiredLease(*(part.decode() for part in row)) for row in lapsed]
    return ReapResult(bool(settled), lapses, [id.decode() for id in lost])
