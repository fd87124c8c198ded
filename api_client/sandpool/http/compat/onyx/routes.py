"""The routes that are Onyx's alone."""

import shlex
from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, StrictInt, StrictStr

from sandpool import AsyncHandle, InvalidJob, Limits
from sandpool.formatting import size_text
from sandpool.http.compat.onyx import terms
from sandpool.http.compat.onyx.execution import ExecuteRequest, Execution
from sandpool.http.dialect import Caller, Configured
from sandpool.http.disconnect import while_wanted
from sandpool.http.errors import Problem, unavailable
from sandpool.http.openapi import ERRORS, EVENTS, body_like
from sandpool.http.parsing import JsonRoute
from sandpool.http.replies import reply
from sandpool.http.sse import EventStream, Frames, frame
from sandpool.models.inputs import MAX_CODE_BYTES

router = APIRouter(prefix="/v1", tags=["Onyx"], responses=ERRORS, route_class=JsonRoute)

_KILLED = 137
_QUOTING_BYTES = 4
"""What each apostrophe grows by, in one call that holds the GIL."""
# In a process group of its own, which a limit kills at once. Earlier commands' processes live on.
_APART = """(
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
    handle = await execution.submit(await terms.find_files(caller, body.files))
    async with execution.attending(handle), while_wanted(request):
        result = await handle.result()
    return reply(terms.output(result) | await execution.ending(result))


@router.post("/execute/stream", response_class=Response, responses=EVENTS)
async def execute_streaming(caller: Caller, config: Configured, body: ExecuteRequest) -> Response:
    """Run Python, with server-sent `output` events and then one `result` or `error`."""
    execution = Execution(caller, config, body)
    files = await terms.find_files(caller, body.files)
    try:
        frames = _frames(execution, await execution.submit(files))
    except InvalidJob as error:  # Onyx reports a bad path within the stream.
        frames = _only(frame("error", {"message": str(error)}))
    return EventStream(frames, _error_frame)


@router.post("/sessions/{session_id}/bash", response_model=BashReply)
async def bash(
    request: Request, caller: Caller, config: Configured, session_id: str, body: BashRequest
) -> Response:
    """Run a command in a new Bash. Files and background processes last; variables do not."""
    limits = Limits(**terms.run_limits(config, body.timeout_ms))
    if len(body.cmd) + _QUOTING_BYTES * body.cmd.count("'") > MAX_CODE_BYTES:
        raise InvalidJob(
            f"cmd is over {size_text(MAX_CODE_BYTES)} once quoted; put data in a file."
        )
    session = await terms.named_session(caller, session_id)
    async with while_wanted(request):
        await session.shell(":")  # Takes what background processes have printed since the last.
        result = await session.shell(_APART.format(shlex.quote(body.cmd)), limits=limits)
    if result.status in ("cpu_limit", "output_limit"):  # The session reports its own interrupt.
        result = result.model_copy(update={"exit_code": _KILLED})
    return reply(terms.output(result) | terms.ending(result))


async def _frames(execution: Execution, handle: AsyncHandle) -> AsyncGenerator[Frames, None]:
    has_output = False
    async with execution.attending(handle):
        async for event in handle.events():
            if event.type == "queued" and has_output:  # Onyx cannot take output back.
                raise unavailable(f"The run was cut short; try again. {event.message}")
            if event.text:
                has_output = True
                yield frame("output", {"stream": event.stream, "data": event.text})
            elif event.result:
                yield frame("result", await execution.ending(event.result))


async def _only(frames: Frames) -> AsyncGenerator[Frames, None]:
    yield frames


def _error_frame(problem: Problem) -> Frames:
    return frame("error", {"message": problem.detail})
