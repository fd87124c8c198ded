"""Routes that only Onyx uses: execute and bash."""

import shlex
from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, StrictInt, StrictStr

from sandpool import AsyncHandle, InvalidJob, Limits
from sandpool.formatting import size_text
from sandpool.http.compat.onyx import convert
from sandpool.http.compat.onyx.execution import ExecuteRequest, Execution
from sandpool.http.dialect import Caller, Configured
from sandpool.http.disconnect import interruptible
from sandpool.http.errors import ApiError, unavailable
from sandpool.http.openapi import ERRORS, EVENTS, body_like
from sandpool.http.parsing import JsonRoute
from sandpool.http.responses import reply
from sandpool.http.sse import EventStream, Pieces, sse
from sandpool.models.inputs import MAX_CODE_BYTES

router = APIRouter(prefix="/v1", tags=["Onyx"], responses=ERRORS, route_class=JsonRoute)

_KILLED = 137
_QUOTING_BYTES = 4
"""How much `shlex.quote` adds per apostrophe. It holds the GIL, so the size is checked first."""
# Runs a command in its own process group, so that a limit kills it but not earlier commands.
_IN_OWN_GROUP = """(
cd /workspace || exit
trap 'kill -KILL -- -$! 2>/dev/null; exit' INT
set -m
bash -c -- {} &
set +m
wait $! 2>/dev/null
)"""


class BashRequest(BaseModel):
    model_config = body_like({"cmd": "ls -l"})

    cmd: StrictStr
    timeout_ms: Annotated[StrictInt, Field(ge=1)] = 30_000


class BashReply(BaseModel):
    stdout: str
    stderr: str
    exit_code: int | None
    timed_out: bool
    duration_ms: int


class ProducedFile(BaseModel):
    path: str
    kind: Literal["file"]
    file_id: str


class ExecuteReply(BashReply):
    files: list[ProducedFile]


@router.post("/execute", response_model=ExecuteReply)
async def execute(
    request: Request, caller: Caller, config: Configured, body: ExecuteRequest
) -> Response:
    """Run Python, and wait for it."""
    execution = Execution(caller, config, body)
    handle = await execution.submit(await convert.find_files(caller, body.files))
    async with execution.cancel_if_abandoned(handle), interruptible(request):
        result = await handle.result()
    return reply(convert.output(result) | await execution.exit_fields(result))


@router.post("/execute/stream", response_class=Response, responses=EVENTS)
async def execute_streaming(caller: Caller, config: Configured, body: ExecuteRequest) -> Response:
    """Run Python, with server-sent `output` events and then one `result` or `error`."""
    execution = Execution(caller, config, body)
    files = await convert.find_files(caller, body.files)
    try:
        events = _events(execution, await execution.submit(files))
    except InvalidJob as error:  # Onyx reports a bad path within the stream.
        events = _only(sse("error", {"message": str(error)}))
    return EventStream(events, _error_sse)


@router.post("/sessions/{session_id}/bash", response_model=BashReply)
async def bash(
    request: Request, caller: Caller, config: Configured, session_id: str, body: BashRequest
) -> Response:
    """Run a command in a new Bash. Files and background processes last; variables do not."""
    limits = Limits(**convert.run_limits(config, body.timeout_ms))
    if len(body.cmd) + _QUOTING_BYTES * body.cmd.count("'") > MAX_CODE_BYTES:
        raise InvalidJob(
            f"cmd is over {size_text(MAX_CODE_BYTES)} once quoted; put data in a file."
        )
    session = await convert.named_session(caller, session_id)
    async with interruptible(request):
        await session.shell(":")  # Discard what background processes printed meanwhile.
        result = await session.shell(_IN_OWN_GROUP.format(shlex.quote(body.cmd)), limits=limits)
    if result.status in ("cpu_limit", "output_limit"):  # The session reports its own interrupt.
        result = result.model_copy(update={"exit_code": _KILLED})
    return reply(convert.output(result) | convert.exit_fields(result))


async def _events(execution: Execution, handle: AsyncHandle) -> AsyncGenerator[Pieces, None]:
    has_output = False
    async with execution.cancel_if_abandoned(handle):
        async for event in handle.events():
            if event.type == "queued" and has_output:  # Onyx cannot take output back.
                raise unavailable(f"The run was cut short; try again. {event.message}")
            if event.text:
                has_output = True
                yield sse("output", {"stream": event.stream, "data": event.text})
            elif event.result:
                yield sse("result", await execution.exit_fields(event.result))


async def _only(events: Pieces) -> AsyncGenerator[Pieces, None]:
    yield events


def _error_sse(error: ApiError) -> Pieces:
    return sse("error", {"message": error.detail})
