"""Reads where jobs, batches and workers stand."""

import json
from collections.abc import Sequence
from typing import Any

from sandpool.client.core import ClientContext
from sandpool.client.reasons import why_waiting
from sandpool.errors import InvalidJob
from sandpool.models.reports import BatchProgress, FleetStatus, JobInfo
from sandpool.models.result import STATUSES, Status
from sandpool.models.runtime import RuntimeInfo
from sandpool.store import fleet, jobs, sessions, webhooks
from sandpool.store.commands import Operation
from sandpool.store.records import JOB_FORMAT, Record, moment

_INFO_FIELDS = (
    "status runtime priority attempts submitted_at started_at finished_at worker message batch "
    "retried_as metadata webhook"
)


def status(job_id: str) -> Operation[Status]:
    found: Any = (yield from jobs.read_job(job_id, "status"))["status"]
    return found  # type: ignore[no-any-return]


def info(job_id: str) -> Operation[JobInfo]:
    record = yield from jobs.read_job(job_id, _INFO_FIELDS)
    if record["status"] == "queued":
        record["message"] = yield from why_waiting(job_id)
    return (yield from _info(job_id, record))


def list_jobs(
    wanted: Status | Sequence[Status] | None, limit: int | None
) -> Operation[list[JobInfo]]:
    """The latest jobs, newest first. Only `info` works out why one waits."""
    statuses = STATUSES if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    for name in statuses:
        if name not in STATUSES:
            raise InvalidJob(f"There is no status {name!r}; choose from {', '.join(STATUSES)}.")
    if limit is not None and limit < 1:
        raise InvalidJob("limit must be at least 1, or None for every job.")
    ids = list(dict.fromkeys((yield from jobs.latest(statuses, limit))))
    records = yield from jobs.read_jobs(ids, f"v {_INFO_FIELDS}")
    found = [
        (job_id, record)
        for job_id, record in zip(ids, records, strict=True)
        if record.get("status") in statuses and int(record["v"]) <= JOB_FORMAT
    ]
    found.sort(key=lambda pair: int(pair[1]["submitted_at"]), reverse=True)
    infos = []
    for job_id, record in found[:limit]:
        infos.append((yield from _info(job_id, record)))
    return infos


def cancel(job_id: str) -> Operation[bool]:
    yield from jobs.read_job(job_id, "status")
    return bool((yield from jobs.cancel([job_id])))


def batch_progress(batch_id: str) -> Operation[BatchProgress]:
    batch = yield from jobs.read_batch(batch_id)
    return BatchProgress.model_validate(
        {
            **batch,
            "id": batch_id,
            "statuses": jobs.batch_counts(batch),
            "webhook": (yield from webhooks.read(batch_id, batch)),
        }
    )


def cancel_batch(batch_id: str) -> Operation[int]:
    return (yield from jobs.cancel((yield from jobs.batch_jobs(batch_id))))


def runtimes(core: ClientContext) -> Operation[dict[str, RuntimeInfo]]:
    return dict((yield from core.published(fresh=True)).runtimes)


def fleet_status() -> Operation[FleetStatus]:
    overview = yield from fleet.overview()
    workers = yield from fleet.workers()
    oldest, waited_s = None, None
    if overview.oldest_id:
        (record,) = yield from jobs.read_jobs([overview.oldest_id], f"v {_INFO_FIELDS}")
        if record.get("status") == "queued" and int(record["v"]) <= JOB_FORMAT:
            record["message"] = yield from why_waiting(overview.oldest_id, workers)
            oldest = yield from _info(overview.oldest_id, record)
            waited_s = max(0, overview.now_ms - int(record["submitted_at"])) / 1000
    return FleetStatus(
        workers=workers,
        queued=overview.queued,
        running=overview.running,
        failed=overview.failed,
        queues=overview.queues,
        sessions=(yield from sessions.list_all()),
        oldest_waiting=oldest,
        oldest_waiting_s=waited_s,
        warnings=(yield from fleet.redis_warnings()),
    )


def _info(job_id: str, record: Record) -> Operation[JobInfo]:
    return JobInfo.model_validate(
        {
            **record,
            **{name: moment(value) for name, value in record.items() if name.endswith("_at")},
            "id": job_id,
            "batch_id": record.get("batch"),
            "metadata": json.loads(record.get("metadata", "{}")),
            "webhook": (yield from webhooks.read(job_id, record)),
        }
    )
