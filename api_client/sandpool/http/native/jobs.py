"""Routes of /v1/jobs."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Header, Query, Request, Response
from pydantic import BaseModel, Field

from sandpool import JobInfo, Status, WaitTimeout
from sandpool.http.dialect import Caller
from sandpool.http.disconnect import WaitAborted, interruptible
from sandpool.http.errors import as_api_error
from sandpool.http.native.inputs import (
    IdempotencyKey,
    InputResolver,
    JobRequest,
    idempotency_key_of,
)
from sandpool.http.native.outputs import ResultReply, error_sse, event_sse, result_json
from sandpool.http.openapi import EVENTS, api_router
from sandpool.http.responses import reply
from sandpool.http.sse import EventStream, Pieces

router = api_router("/v1/jobs", "jobs")

Wait = Annotated[bool, Query(description="Answer only when it has ended, or after `wait_s`.")]
WaitSeconds = Annotated[float, Query(gt=0, le=3600, description="The work goes on after this.")]
DEFAULT_WAIT_S = 600
_IN_UTC = "A time without a zone is in UTC."
LastEventId = Annotated[str | None, Header(description="Go on after the event of this id.")]


class Accepted(BaseModel):
    id: str
    message: str = Field(default="", description="After a wait, where the job stands.")


class JobReply(JobInfo):
    """A job's state and result."""

    result: ResultReply | None = Field(description="Null until the job has ended.")


class JobList(BaseModel):
    jobs: list[JobInfo]
    next_cursor: str | None = Field(description="For the next page. Null on the last.")


class Cancelled(BaseModel):
    cancelled: int = Field(description="How many jobs had not ended.")


@router.post(
    "",
    status_code=202,
    response_model=Accepted,
    responses={200: {"model": ResultReply, "description": "With `wait`, the result."}},
)
async def submit_job(
    request: Request,
    caller: Caller,
    body: JobRequest,
    wait: Wait = False,
    wait_s: WaitSeconds = DEFAULT_WAIT_S,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queue a job. Once this has answered with its id, it will get exactly one result."""
    key = idempotency_key_of(idempotency_key, body.idempotency_key)
    handle = await caller.submit(await InputResolver(caller).job(body, idempotency_key=key))
    location, message = {"Location": f"{router.prefix}/{handle.id}"}, ""
    if wait:
        try:
            async with interruptible(request):
                return reply(result_json(await handle.result(wait_s)), 200, location)
        except WaitTimeout as timeout:
            message = str(timeout)
        except Exception as error:  # The job is accepted, so the caller must learn its id.
            message = f"The job goes on, but the wait has ended. {as_api_error(error).detail}"
    return reply({"id": handle.id, "message": message}, 202, location)


@router.get("", response_model=JobList)
async def list_jobs(
    caller: Caller,
    status: Annotated[list[Status] | None, Query(max_length=11)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    owner: Annotated[str | None, Query(description="A key sees only its own owner's.")] = None,
    runtime: Annotated[str | None, Query(max_length=64)] = None,
    since: Annotated[datetime | None, Query(description=f"Submitted from. {_IN_UTC}")] = None,
    until: Annotated[datetime | None, Query(description=f"Submitted before. {_IN_UTC}")] = None,
    cursor: Annotated[str | None, Query(description="The previous page's `next_cursor`.")] = None,
) -> Response:
    """The latest jobs that meet every filter, newest first."""
    since, until = (at and at.replace(tzinfo=at.tzinfo or UTC) for at in (since, until))
    found = await caller.jobs(
        status,
        limit=limit + 1,
        owner=owner,
        runtime=runtime,
        since=since,
        until=until,
        cursor=cursor,
    )
    next_cursor = found[limit - 1].cursor if len(found) > limit else None
    return reply({"jobs": found[:limit], "next_cursor": next_cursor})


@router.get("/{job_id}", response_model=JobReply)
async def get_job(
    request: Request,
    caller: Caller,
    job_id: str,
    wait: Wait = False,
    wait_s: WaitSeconds = DEFAULT_WAIT_S,
) -> Response:
    """Where a job stands and why it waits, and its result once it has one."""
    handle, result = caller.job(job_id), None
    if wait:
        with suppress(WaitTimeout, WaitAborted):
            async with interruptible(request):
                result = await handle.result(wait_s)
    info = await handle.info()
    if info.finished_at and result is None:
        result = await handle.result(0)
    return reply({**dict(info), "result": result and result_json(result)})


@router.delete("/{job_id}", status_code=204)
async def delete_job(caller: Caller, job_id: str) -> None:
    """Delete a job with its code, input, output and files. It is stopped if need be."""
    await caller.job(job_id).delete()


@router.post("/{job_id}/cancel", response_model=Cancelled)
async def cancel_job(caller: Caller, job_id: str) -> Response:
    """Stop a job. Its result has the output and files so far."""
    return reply({"cancelled": int(await caller.job(job_id).cancel())})


@router.get(
    "/{job_id}/events",
    response_class=Response,
    responses={**EVENTS, 204: {"description": "`Last-Event-ID` was the last."}},
)
async def follow_job(caller: Caller, job_id: str, last_event_id: LastEventId = None) -> Response:
    """Server-sent events from the start: `queued`, `started`, `output`, `case` and `finished`."""
    handle = caller.job(job_id)
    events = handle.events(after=last_event_id or None)
    ahead = []
    if await handle.status() not in ("queued", "running"):
        ahead = [event] if (event := await anext(events, None)) else []
        if not ahead:
            return Response(status_code=204)  # Stops an EventSource from reconnecting.

    async def stream() -> AsyncGenerator[Pieces, None]:
        for event in ahead:
            yield event_sse(event)
        async for event in events:
            yield event_sse(event)

    return EventStream(stream(), error_sse)
