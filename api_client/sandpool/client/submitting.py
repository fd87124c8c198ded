"""Queues jobs and batches."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from sandpool.client.checking import check
from sandpool.client.core import ClientContext
from sandpool.client.packing import Packer
from sandpool.errors import IdempotencyConflict, InvalidJob, NotFound, QueueFull
from sandpool.models.base import Frozen
from sandpool.models.job import Job
from sandpool.models.limits import given_limits
from sandpool.store import blobs, fleet, jobs
from sandpool.store.commands import Blocking, Operation, offloaded
from sandpool.store.jobs import NewJob, SubmitRequest
from sandpool.store.records import Content
from sandpool.threads import is_large
from sandpool.webhook_targets import resolve_target

MAX_BATCH_JOBS = 10_000
"""A batch enters Redis in one step, during which Redis serves nobody else."""
_FEW_JOBS = 30


class _Queued(NamedTuple):
    id: str
    new: list[NewJob]
    """Empty if an idempotency key led to earlier work."""


def as_job(job: Job | str, fields: dict[str, Any]) -> Job:
    """The job that a caller means by a `Job` or by code, with further fields."""
    if not isinstance(job, Job):
        return Job(code=job, **fields)
    return Job(**{**dict(job), **fields}) if fields else job


def submit(
    core: ClientContext, job: Job | str, fields: dict[str, Any] | None = None
) -> Operation[str]:
    """Queue the job that `as_job` makes, and return its id."""
    return _carry_out(core, _submit_job(core, job, fields or {}), is_large((job, fields)))


def _submit_job(
    core: ClientContext, given: Job | str, fields: dict[str, Any]
) -> Operation[_Queued]:
    job = as_job(given, fields)
    return (yield from _submit(core, [job], job.idempotency_key, is_batch=False))


def submit_batch(
    core: ClientContext,
    given: Iterable[Job | str],
    webhook_url: str | None,
    idempotency_key: str | None,
) -> Operation[str]:
    """Queue all these jobs or none of them, and return the batch's id."""
    if isinstance(given, str | Job):
        raise InvalidJob("A batch takes a list of jobs; put this one in a list.")
    listed = list(islice(given, MAX_BATCH_JOBS + 1))  # The caller's code stays on its own thread.
    steps = _submit_batch(core, listed, webhook_url, idempotency_key)
    return (yield from _carry_out(core, steps, len(listed) > _FEW_JOBS or is_large(listed)))


def _submit_batch(
    core: ClientContext,
    given: list[Job | str],
    webhook_url: str | None,
    idempotency_key: str | None,
) -> Operation[_Queued]:
    batch = [as_job(job, {}) for job in given]
    if not 0 < len(batch) <= MAX_BATCH_JOBS:
        raise InvalidJob(f"A batch takes from 1 to {MAX_BATCH_JOBS} jobs; use `map` for more.")
    if any(job.idempotency_key for job in batch):
        raise InvalidJob("A job in a batch has no idempotency_key of its own; give the batch one.")
    Job(code="", webhook_url=webhook_url, idempotency_key=idempotency_key)  # The same rules hold.
    return (yield from _submit(core, batch, idempotency_key, is_batch=True, hook=webhook_url))


def retry(core: ClientContext, job_id: str) -> Operation[str]:
    """Queue an ended job again, and return the new id. Asking twice gives the same one."""
    record = yield from jobs.read_job(job_id, "status")
    policy = (yield from core.published()).policy
    bounds = policy.max_queued, core.owner_max_queued
    verdict, detail = yield from jobs.retry(job_id, _new_id(), *bounds)
    if verdict == "unfinished":
        raise InvalidJob(f"Job {job_id} is still {record['status']}; wait for it, or cancel it.")
    return _accepted(verdict, detail, core, policy)


def _carry_out(
    core: ClientContext, submission: Operation[_Queued], is_heavy: bool
) -> Operation[str]:
    queued = yield from (offloaded(submission, core.owner) if is_heavy else submission)
    if core.on_submit and queued.new:  # Not offloaded, since it calls a test's own script.
        yield from core.on_submit(queued.new)
    return queued.id


def _submit(
    core: ClientContext,
    given: Sequence[Job],
    key: str | None,
    *,
    is_batch: bool,
    hook: str | None = None,
) -> Operation[_Queued]:
    if len(given) > (core.owner_max_queued or len(given)):
        raise InvalidJob(
            f"{len(given)} jobs are more than the {core.owner_max_queued} that you may have "
            "queued; send smaller batches."
        )
    published = yield from core.published()
    try:
        yield from _check_all(given, hook, published)
    except InvalidJob:  # A worker may have just published what the job needs.
        stale, published = published, (yield from core.published(fresh=True))
        if published == stale:
            raise
        yield from _check_all(given, hook, published)
    policy = published.policy
    packer = Packer(core.settings.blob_store, published.runtimes, len(given))
    new = []
    for job in given:
        packed = yield from packer.pack(job)
        new.append(
            NewJob(_new_id(), job, packed.spec, packed.job_format, packed.stored, packed.digests)
        )
    submission = SubmitRequest(
        id=_new_id() if is_batch else new[0].id,
        jobs=new,
        is_batch=is_batch,
        idempotency_hash=_hash([is_batch, key]) if key else "",
        fingerprint=_hash([hook, *map(_identity, new)]) if key else "",
        ttl_s=policy.result_ttl_s,
        max_queued=policy.max_queued,
        batch_webhook=hook or "",
        owner_max_queued=core.owner_max_queued,
    )
    accepted = _accepted(*(yield from jobs.submit(submission)), core, policy)
    # After a refusal it is left to lapse, so that trying again soon uploads nothing.
    yield from blobs.release(packer.reservation)
    return _Queued(accepted, new if accepted == submission.id else [])


def _check_all(
    given: Sequence[Job], hook: str | None, published: fleet.FleetConfig
) -> Operation[None]:
    if len(given) > published.policy.max_queued:
        raise InvalidJob(
            f"{len(given)} jobs can never fit in a queue of {published.policy.max_queued}; "
            "send smaller batches, or raise SANDPOOL_MAX_QUEUED."
        )
    for index, job in enumerate(given):
        try:
            check(job, published.runtimes)
        except InvalidJob as error:
            raise type(error)(f"jobs[{index}]: {error}" if len(given) > 1 else str(error)) from None
    for url in {hook, *(job.webhook_url for job in given)}:
        if url is not None:
            with suppress(OSError):  # The name may resolve later, or only where the workers are.
                lookup = partial(resolve_target, url, published.policy.webhook_allow)
                yield Blocking(lookup, open_ended=True)


def _accepted(verdict: str, detail: str, core: ClientContext, policy: fleet.QueuePolicy) -> str:
    if verdict == "accepted":
        return detail
    if verdict == "full":
        raise QueueFull(
            f"The queue is at its bound of {policy.max_queued} jobs; try again in {detail} s, add "
            "workers, or raise SANDPOOL_MAX_QUEUED.",
            retry_after_s=float(detail),
        )
    if verdict == "owner_full":
        raise QueueFull(
            f"You may have {core.owner_max_queued} jobs queued, and this would be more; try again "
            f"in {detail} s, or cancel some.",
            retry_after_s=float(detail),
        )
    if verdict == "conflict":
        raise IdempotencyConflict(
            f"This idempotency_key already belongs to {detail}, which is different work; "
            "use a new key."
        )
    if verdict == "expired":
        raise InvalidJob(
            f"A stored file of this job ({detail[:12]}) has expired, or is from another "
            "installation; pass its bytes."
        )
    raise NotFound(f"Job {detail} has expired; submit it anew.")


def _identity(new: NewJob) -> object:
    """What makes two jobs the same: not how content is stored, nor a runtime's defaults."""
    given = dict(new.job) | {
        "code": new.spec.source,
        "stdin": new.spec.stdin,
        "files": new.spec.files,
        "cases": new.spec.cases,
        "checkers": new.spec.checkers,
        "limits": given_limits(new.job.limits),
    }
    # Without empty fields, so that a later release's further ones leave stored keys valid.
    return {name: value for name, value in given.items() if value}


def _hash(values: list[object]) -> str:
    """The SHA-256 of the list as JSON, which is never held whole."""

    def plain(part: Frozen) -> object:
        return part.digest if isinstance(part, Content) else dict(part)

    digest = hashlib.sha256()
    for index, value in enumerate(values):
        digest.update(b", " if index else b"[")
        digest.update(json.dumps(value, sort_keys=True, default=plain).encode())
    digest.update(b"]")
    return digest.hexdigest()


def _new_id() -> str:
    return str(uuid.uuid4())
