"""Waits for results."""

import logging
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from sandpool.client.core import ClientContext, Deadline
from sandpool.client.reasons import why_waiting
from sandpool.errors import WaitTimeout
from sandpool.models.result import Result
from sandpool.store import blobs, fleet, jobs
from sandpool.store.blobs.base import BlobStorage
from sandpool.store.commands import Operation, ReadStream, T, blocking
from sandpool.store.records import StoredRun
from sandpool.store.results import RESULT_FIELDS, ResultReader, stored_run

logger = logging.getLogger("sandpool")


def result(core: ClientContext, job_id: str, deadline: Deadline) -> Operation[Result]:
    while True:
        record, last_event = yield from jobs.poll(job_id, RESULT_FIELDS)
        if "finished_at" in record:
            run = stored_run(record)
            read = partial(ResultReader.result, record=record, run=run)
            return (yield from read_stored(core, job_id, run, read))
        yield from check_deadline(job_id, deadline)
        if not (yield ReadStream(f"events:{job_id}", last_event, 1, deadline.slice_s)):
            yield from watch_stack(core)


def batch_done(core: ClientContext, batch_id: str, deadline: Deadline) -> Operation[None]:
    while "finished_at" not in (batch := (yield from jobs.read_batch(batch_id))):
        if deadline.passed:
            raise WaitTimeout(
                f"After {deadline.timeout_s:g} s, {batch['finished']} of the {batch['total']} jobs "
                f"of batch {batch_id} have ended. The rest go on; wait again, or cancel them."
            )
        if not (yield ReadStream(f"batch-done:{batch_id}", b"0-0", 1, deadline.slice_s)):
            yield from watch_stack(core)


def check_deadline(job_id: str, deadline: Deadline) -> Operation[None]:
    """Raise `WaitTimeout`, saying where the job stands, if the caller's time is up."""
    if not deadline.passed:
        return
    job = yield from jobs.read_job(job_id, "status worker")
    start = f"After {deadline.timeout_s:g} s, job {job_id} is still {job['status']}"
    if job["status"] == "running":
        raise WaitTimeout(f"{start}, on {job['worker']}. It goes on; wait again, or cancel it.")
    if job["status"] == "queued":
        raise WaitTimeout(f"{start}. {(yield from why_waiting(job_id))}")


def watch_stack(core: ClientContext) -> Operation[None]:
    """Keep a wait on an embedded stack from being endless, or silent during a first build."""
    if core.stack is None:
        return
    core.stack.check()
    for worker in (yield from fleet.workers()):
        news = {f"Building the {name} image, which happens only once." for name in worker.building}
        for line in {*news, worker.problem or "", worker.blob_problem or ""} - core.announced:
            core.announced.add(line)
            logger.warning("sandpool: %s", line)


def read_stored(
    core: ClientContext, job_id: str, run: StoredRun, read: Callable[[ResultReader], T]
) -> Operation[T]:
    """Call `read`, touching the blob store only if `run` may lead there."""
    if not run.leads_to_blobs:
        return read(ResultReader(job_id, decodes_output=core.decodes_output))
    open_blob = blob_opener(core, (yield from blob_store(core)))
    reader = ResultReader(job_id, open_blob, core.decodes_output)
    return (yield from blocking(lambda: read(reader)))


def blob_store(core: ClientContext) -> Operation[BlobStorage]:
    return blobs.find(core.settings.blob_store)


def blob_opener(core: ClientContext, folder: BlobStorage) -> Callable[[str], BinaryIO]:
    return partial(_open, folder, core.stack.files if core.stack else None)


def _open(folder: BlobStorage, _owner: object, digest: str) -> BinaryIO:
    """An embedded stack's blobs last for as long as something refers to `_owner`."""
    return folder.open(digest)
