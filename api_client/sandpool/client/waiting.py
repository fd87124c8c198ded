"""Waits for results."""

import logging
from functools import partial
from typing import BinaryIO

from sandpool.client.core import Core, Deadline
from sandpool.client.reasons import why_waiting
from sandpool.errors import WaitTimeout
from sandpool.models.result import Result
from sandpool.store import blobs, fleet, jobs
from sandpool.store.blob_dir import BlobDir
from sandpool.store.jobs import Record
from sandpool.store.records import Content
from sandpool.store.results import RESULT_FIELDS, stored_run, to_result
from sandpool.store.steps import ReadStream, Steps, blocking

logger = logging.getLogger("sandpool")


def result(core: Core, job_id: str, deadline: Deadline) -> Steps[Result]:
    while True:
        record, last_event = yield from jobs.poll(job_id, RESULT_FIELDS)
        if "finished_at" in record:
            return (yield from _load(core, job_id, record))
        yield from check_deadline(job_id, deadline)
        if not (yield ReadStream(f"events:{job_id}", last_event, 1, deadline.slice_s)):
            yield from watch_stack(core)


def batch_done(core: Core, batch_id: str, deadline: Deadline) -> Steps[None]:
    while "finished_at" not in (batch := (yield from jobs.read_batch(batch_id))):
        if deadline.passed:
            raise WaitTimeout(
                f"After {deadline.timeout_s:g} s, {batch['finished']} of the {batch['total']} jobs "
                f"of batch {batch_id} have ended. The rest go on; wait again, or cancel them."
            )
        if not (yield ReadStream(f"batch-done:{batch_id}", b"0-0", 1, deadline.slice_s)):
            yield from watch_stack(core)


def check_deadline(job_id: str, deadline: Deadline) -> Steps[None]:
    """Raise `WaitTimeout`, saying where the job stands, if the caller's time is up."""
    if not deadline.passed:
        return
    job = yield from jobs.read_job(job_id, "status worker")
    start = f"After {deadline.timeout_s:g} s, job {job_id} is still {job['status']}"
    if job["status"] == "running":
        raise WaitTimeout(f"{start}, on {job['worker']}. It goes on; wait again, or cancel it.")
    if job["status"] == "queued":
        raise WaitTimeout(f"{start}. {(yield from why_waiting(job_id))}")


def watch_stack(core: Core) -> Steps[None]:
    """Keep a wait on an embedded stack from being endless, or silent during a first build."""
    if core.stack is None:
        return
    core.stack.check()
    for worker in (yield from fleet.workers()):
        news = {f"Building the {name} image, which happens only once." for name in worker.building}
        for line in {*news, worker.problem or "", worker.blob_problem or ""} - core.announced:
            core.announced.add(line)
            logger.warning("sandpool: %s", line)


def _load(core: Core, job_id: str, record: Record) -> Steps[Result]:
    run = stored_run(record)
    if not run.digests:
        return to_result(job_id, record, run, lambda content: content.data)
    folder = yield from blobs.find(core.settings.blob_dir)

    def read(content: Content) -> bytes:
        if content.sha256 is None:
            return content.data
        with folder.open(content.sha256) as stream:
            return stream.read()

    loaded = yield from blocking(lambda: to_result(job_id, record, run, read))
    owner = core.stack.files if core.stack else None
    for file in loaded.files.values():
        file._opened_by(partial(_open, folder, file.sha256, owner))
    return loaded


def _open(folder: BlobDir, digest: str, _owner: object) -> BinaryIO:
    """An embedded stack's blobs last for as long as something refers to `_owner`."""
    return folder.open(digest)
