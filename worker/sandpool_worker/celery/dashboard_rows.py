"""Turns Celery's events about messages into events about jobs, so that Flower has a row for each.

A job may have several messages, and a message may come to nothing. So the job's record, not the
event, says how the job stands. Only the fields named here ever reach the dashboard.
"""

from typing import Any

from sandpool.store.records import Record

CeleryEvent = dict[str, Any]

RECORD_FIELDS = "status runtime message started_at finished_at"
COLUMNS = {
    "uuid": "Job",
    "name": "Runtime",
    "result": "Status",
    "state": "Task",
    "received": "Started",  # Flower sorts by this one. A worker takes only what it can start.
    "runtime": "Took",
    "worker": "Worker",
}

_BEGINNINGS = ("task-received", "task-started")
# A program's own error or limit is a result like any other, which Celery calls a success.
_ENDINGS = {"queued": "task-retried", "failed": "task-failed", "cancelled": "task-revoked"}


def job_id_of(event: CeleryEvent) -> str:
    """A task's id is its job's, then a dot and the message's number."""
    return str(event["uuid"]).partition(".")[0]


def about_job(event: CeleryEvent, job: Record) -> CeleryEvent | None:
    """The event to show in place of this one. `job` is empty if the record cannot be read."""
    event = event | {"uuid": job_id_of(event), "root_id": None, "traceback": None}
    if not job:
        return event
    status = job["status"]
    event |= {"name": job["runtime"], "result": status}
    if event["type"] in _BEGINNINGS:  # These are sent before the worker claims the job.
        return event | {"result": "running"} if status == "queued" else event
    if status == "running":  # Through another message, whose own end will follow.
        return None
    event["type"] = _ENDINGS.get(status, "task-succeeded")
    event["exception"] = job.get("message") if status in ("queued", "failed") else None
    if "started_at" in job and "finished_at" in job:
        event["runtime"] = (int(job["finished_at"]) - int(job["started_at"])) / 1000
    return event
