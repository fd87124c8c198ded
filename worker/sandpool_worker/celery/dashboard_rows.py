"""Rewrites Celery's task events so that Flower shows one row for each job.

A job may have several messages, and some are skipped, so the status comes from the job's record.
Only the fields named here ever reach the dashboard.
"""

from typing import Any

from sandpool.store.records import Record

CeleryEvent = dict[str, Any]

RECORD_FIELDS = "status runtime owner message started_at finished_at"
COLUMNS = {
    "uuid": "Job",
    "args": "Owner",  # Flower searches only Celery's own fields.
    "name": "Runtime",
    "result": "Status",
    "state": "Task",
    "received": "Started",  # Flower's sort key. A worker receives only what it can start.
    "runtime": "Took",
    "worker": "Worker",
}

_START_EVENTS = ("task-received", "task-started")
# Every other status shows as a failure, so that only a job that was `ok` is green.
_END_EVENTS = {"ok": "task-succeeded", "queued": "task-retried", "cancelled": "task-revoked"}


def job_id_of(event: CeleryEvent) -> str:
    """A task's id is its job's, then a dot and the message's number."""
    return str(event["uuid"]).partition(".")[0]


def to_job_event(event: CeleryEvent, job: Record) -> CeleryEvent | None:
    """The event to show in place of this one. `job` is empty if the record cannot be read."""
    event = event | {"uuid": job_id_of(event), "root_id": None, "traceback": None}
    if not job:
        return _without_record(event)
    status = job["status"]
    event |= {"name": job["runtime"], "result": status, "args": job.get("owner", "")}
    event["kwargs"] = repr({"owner": event["args"]})  # For the exact search `kwargs:owner=NAME`.
    if event["type"] in _START_EVENTS:  # These are sent before the worker claims the job.
        return event | {"result": "running"} if status == "queued" else event
    if status == "running":  # Under another message, whose final event will follow.
        return None
    event["type"] = _END_EVENTS.get(status, "task-failed")
    event["exception"] = job.get("message") if status in ("queued", "failed") else None
    if "started_at" in job and "finished_at" in job:
        event["runtime"] = (int(job["finished_at"]) - int(job["started_at"])) / 1000
    return event


def _without_record(event: CeleryEvent) -> CeleryEvent | None:
    """The job may have been deleted. A task's result is its runtime and status, in quotes."""
    if event["type"] != "task-succeeded":
        return event
    status = str(event["result"]).strip("'").rpartition(" ")[2]
    if status == "skipped":
        return None
    return event | {"type": _END_EVENTS.get(status, "task-failed"), "result": status}
