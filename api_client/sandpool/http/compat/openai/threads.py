"""Routes of /openai/v1/threads."""

from typing import Annotated

from fastapi import Depends, Query, Response

from sandpool import Job, RedisUnavailable
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.files import input_files
from sandpool.http.compat.openai.protocol import NO_RETRY, Paging, new_router, unknown
from sandpool.http.compat.openai.runs import RunMetadata, ThreadRun, error_sse, run_events
from sandpool.http.compat.openai.schemas import ThreadRunRequest
from sandpool.http.dialect import Caller, Configured
from sandpool.http.errors import ApiError, as_api_error
from sandpool.http.native.inputs import IdempotencyKey
from sandpool.http.openapi import EVENTS
from sandpool.http.responses import reply
from sandpool.http.sse import EventStream

router = new_router("/threads")

_POLL = {"openai-poll-after-ms": "100"}
"""The SDK's polling helpers otherwise wait a second between looks."""


class MessagePaging(Paging):
    run_id: str | None = None
    before: str | None = None


async def _thread(caller: Caller, thread_id: str) -> ThreadRun:
    return await ThreadRun.read(caller.job(ids.job_of("thread", thread_id)))


OfThread = Annotated[ThreadRun, Depends(_thread)]


async def _run(run: OfThread, run_id: str) -> ThreadRun:
    if run_id != run.id_of("run"):
        raise unknown("run", run_id)
    return run


Named = Annotated[ThreadRun, Depends(_run)]


@router.post("/runs", responses=EVENTS)
async def create_thread_and_run(
    caller: Caller,
    config: Configured,
    body: ThreadRunRequest,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Run the thread's messages as Python, in a job. There is no language model."""
    label = RunMetadata(assistant_id=body.assistant_id, model=body.model, metadata=body.metadata)
    job = Job(
        code=body.code,
        runtime=config.openai.runtime,
        echo_last=True,
        files={**await input_files(caller, body.file_ids, "file_ids")},
        metadata={"openai": label.model_dump()},
        idempotency_key=idempotency_key,
    )
    try:
        run = await ThreadRun.read(await caller.submit(job))
    except RedisUnavailable as error:  # The job may be queued all the same.
        problem = as_api_error(error)
        raise ApiError(503, problem.code, problem.detail, headers=NO_RETRY) from None
    if body.stream:
        return EventStream(run_events(run, job.code, body.thread.metadata), error_sse, NO_RETRY)
    return reply(run.json(), headers=NO_RETRY)


@router.get("/{thread_id}/runs/{run_id}")
async def get_run(run: Named) -> Response:
    """Where the run stands."""
    return reply(run.json(), headers=_POLL)


@router.post("/{thread_id}/runs/{run_id}/cancel")
async def cancel_run(run: Named) -> Response:
    """Stop the run. Its stream, on any server, ends with `thread.run.cancelled`."""
    stopping = await run.handle.cancel()
    run = await ThreadRun.read(run.handle)
    if not stopping and run.status != "cancelled":
        raise ApiError(
            400, "invalid", f"Cannot cancel run with status '{run.status}'; it has ended."
        )
    return reply(run.json(None if run.info.finished_at else "cancelling"))


@router.get("/{thread_id}/messages")
async def list_messages(run: OfThread, paging: Annotated[MessagePaging, Query()]) -> Response:
    """The run's answer, once it has ended."""
    wanted = paging.run_id in (None, run.id_of("run")) and paging.before != run.id_of("msg")
    message = None
    if wanted and run.info.finished_at:
        message = await run.message(await run.handle.result(0))
    return paging.by_position([message] if message else [])
