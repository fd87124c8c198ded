"""Routes that only Onyx uses: `/execute`, which runs a job, and `/bash`."""

import asyncio
import shlex
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from fastapi import Request, Response
from pydantic import BaseModel, Field, StrictInt, StrictStr

from sandpool import AsyncClient, AsyncHandle, File, InvalidJob, Job, Limits, Result, SandpoolError
from sandpool.formatting import size_text
from sandpool.http.compat.onyx import convert
from sandpool.http.config import Config
from sandpool.http.dialect import Caller, Configured
from sandpool.http.disconnect import interruptible
from sandpool.http.errors import ApiError, unavailable
from sandpool.http.openapi import EVENTS, api_router, body_like
from sandpool.http.responses import reply
from sandpool.http.sse import EventStream, Pieces, sse
from sandpool.models.inputs import MAX_CODE_BYTES

_RESERVED = "__main__.py"
_OUR_SOURCE = "main.py"
_SET_ASIDE = ".sandpool-main.py"
_CLIENT_WAITS_S = 10
"""How long past `timeout_ms` Onyx waits. A job that starts later would run for nobody."""
_POLL_S = 1

# A job's code is saved as main.py, but Onyx allows an input of that name. In that case the code
# goes in __main__.py, as in Onyx, and this launcher restores the input and runs it.
_LAUNCHER = """\
def launch(scope, echo_last):
    import ast, os, sys, traceback

    del scope["launch"]
    os.replace({set_aside!r}, {our_source!r})
    path = scope["__file__"] = sys.argv[0] = os.path.abspath({reserved!r})
    try:
        with open(path, "rb") as file:
            tree = compile(file.read(), path, "exec", ast.PyCF_ONLY_AST)
        echoes = echo_last and tree.body and isinstance(tree.body[-1], ast.Expr)
        echo = compile(ast.Interactive([tree.body.pop()] if echoes else []), path, "single")
        exec(compile(tree, path, "exec"), scope)
        exec(echo, scope)
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        sys.exit(1)


launch(globals(), {echo_last})
"""


class ExecuteRequest(BaseModel):
    model_config = body_like({"code": "6 * 7"})

    code: StrictStr
    stdin: StrictStr | None = None
    timeout_ms: Annotated[StrictInt, Field(ge=1)] = 2000
    last_line_interactive: bool = True
    files: convert.InputFiles = Field(default_factory=list)


class Execution:
    """One `/execute` request, from its job to its reply."""

    def __init__(self, caller: AsyncClient, config: Config, given: ExecuteRequest) -> None:
        self._caller = caller
        self._config = config
        self._given = given
        self._limits = convert.run_limits(config, given.timeout_ms)
        self._start_within_s = given.timeout_ms / 1000 + _CLIENT_WAITS_S
        self._inputs: dict[str, File] = {}

    async def submit(self, files: dict[str, File]) -> AsyncHandle:
        given, config = self._given, self._config
        self._inputs = convert.with_clean_paths(files)
        if _RESERVED in self._inputs:
            raise InvalidJob(f"The path {_RESERVED!r} is reserved for the code; rename the file.")
        job = Job(
            **self._program(),
            runtime=config.settings.onyx_runtime,
            stdin=given.stdin or "",
            limits=Limits(**self._limits, memory_mb=config.onyx.memory_limit_mb),
            start_within_s=self._start_within_s,
        )
        return await self._caller.submit(job)

    @asynccontextmanager
    async def cancel_if_abandoned(self, handle: AsyncHandle) -> AsyncIterator[None]:
        """Cancel the job if its wait fails, since Onyx never learns the job's id."""
        watcher = asyncio.create_task(self._cancel_late_retry(handle))
        try:
            yield
        except BaseException:
            with suppress(SandpoolError):
                await handle.cancel()
            raise
        finally:
            watcher.cancel()

    async def exit_fields(self, result: Result) -> dict[str, Any]:
        """The exit status, and the produced files, each stored under its own id."""
        exit_fields, files = convert.exit_fields(result), []
        for path, file in result.files.items():
            unchanged = path in self._inputs and self._inputs[path].sha256 == file.sha256
            if not unchanged and path.rpartition("/")[2] != _RESERVED:
                stored = await self._caller.upload(file, ttl_s=self._config.onyx_file_ttl_s)
                files.append({"path": path, "kind": "file", "file_id": stored.id})
        return {**exit_fields, "files": files}

    async def _cancel_late_retry(self, handle: AsyncHandle) -> None:
        """Cancel a late retry, since `start_within_s` bounds only the first start."""
        await asyncio.sleep(self._start_within_s)
        status = "running"
        while status in ("queued", "running"):
            with suppress(SandpoolError):
                if (status := await handle.status()) == "queued":
                    await handle.cancel()
            await asyncio.sleep(_POLL_S)

    def _program(self) -> dict[str, Any]:
        code, echo_last = self._given.code, self._given.last_line_interactive
        files: dict[str, File | str] = dict(self._inputs)
        if _OUR_SOURCE not in files:
            return {"code": code, "echo_last": echo_last, "files": files}
        files[_SET_ASIDE], files[_RESERVED] = files.pop(_OUR_SOURCE), code
        launcher = _LAUNCHER.format(
            set_aside=_SET_ASIDE, our_source=_OUR_SOURCE, reserved=_RESERVED, echo_last=echo_last
        )
        return {"code": launcher, "files": files}


router = api_router("/v1", "Onyx")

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
