"""Onyx's code interpreter API: `/execute` and `/bash`. Its other routes are native ones too."""

import asyncio
import re
import shlex
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response
from pydantic import BaseModel, Field, StrictInt, StrictStr

from sandpool import (
    AsyncClient,
    AsyncHandle,
    AsyncSession,
    File,
    InvalidJob,
    Job,
    Limits,
    Result,
    SandpoolError,
)
from sandpool.formatting import size_text
from sandpool.http.config import Config
from sandpool.http.dialect import Caller, Configured, quotas_of
from sandpool.http.disconnect import interruptible, undone_on_error
from sandpool.http.errors import ApiError, unavailable
from sandpool.http.json_stream import Output, Text
from sandpool.http.openapi import EVENTS, api_router, body_like
from sandpool.http.responses import reply
from sandpool.http.sse import EventStream, Pieces, sse
from sandpool.models.ceilings import capped
from sandpool.models.inputs import MAX_CODE_BYTES, MAX_FILES
from sandpool.models.paths import clean_path

VERSION = "0.4.4"
"""Onyx chooses its routes by this: it needs 0.4.0 for sessions, and expects more from 0.5.0."""
_MARK_BYTES = 32


class InputFile(BaseModel):
    path: StrictStr
    file_id: StrictStr


InputFiles = Annotated[list[InputFile], Field(max_length=MAX_FILES, fail_fast=True)]


def session_id_of(session_id: str) -> str:
    return f"code-session-{uuid.UUID(session_id).hex}"


async def named_session(caller: Caller, session_id: str) -> AsyncSession:
    """The open session of this id, in either form."""
    onyx = re.fullmatch("code-session-([0-9a-f]{32})", session_id)
    return await caller.session(id=str(uuid.UUID(onyx[1])) if onyx else session_id)


NamedSession = Annotated[AsyncSession, Depends(named_session)]
"""A route's argument: the session that its path names.

FastAPI resolves it before it checks the other arguments. So a route that has any to check calls
`named_session` itself, and a bad request gets 422 whether or not the session exists.
"""


async def find_files(caller: AsyncClient, given: Iterable[InputFile]) -> dict[str, File]:
    return {each.path: await caller.file(each.file_id) for each in given}


def with_clean_paths(files: Mapping[str, File]) -> dict[str, File]:
    return {_clean(path): file for path, file in files.items()}


def _clean(path: str) -> str:
    if path in ("", ".", "./"):
        raise InvalidJob("File paths must not be empty; give each file a name.")
    try:
        return clean_path(path)
    except ValueError as error:
        raise InvalidJob(f"File paths must name a file in the workspace, but {error}.") from None


def _run_limits(config: Config, timeout_ms: int) -> dict[str, Any]:
    onyx = config.onyx
    if timeout_ms > onyx.max_exec_timeout_ms:
        raise InvalidJob(
            f"timeout_ms exceeds maximum of {onyx.max_exec_timeout_ms} ms; lower it, or have the "
            "operator raise MAX_EXEC_TIMEOUT_MS."
        )
    return {
        "timeout_s": timeout_ms / 1000,
        "cpu_s": onyx.cpu_time_limit_sec,
        "output_bytes": onyx.max_output_bytes,
    }


async def _lowered_timeout(caller: AsyncClient, given: BaseModel, timeout_s: float) -> float:
    """Onyx's default, within the owner's ceiling. A given timeout above that is refused later."""
    if "timeout_ms" in given.model_fields_set:
        return timeout_s
    return capped(timeout_s, (await quotas_of(caller)).max_timeout_s)


async def memory_mb_for(caller: AsyncClient, config: Config) -> int:
    """The operator's memory limit for Onyx, within the owner's ceiling."""
    return capped(config.onyx.memory_limit_mb, (await quotas_of(caller)).max_memory_mb)


def _exit_fields(result: Result) -> dict[str, Any]:
    """The exit status. Raises if the fault was ours, so that it is not taken for the program's."""
    if result.status == "cancelled":
        raise unavailable("No worker ran the code in time; try again, or add workers.")
    if result.status == "failed":
        raise unavailable(result.message)
    timed_out = result.status == "timeout"
    exit_code = 128 + (result.signal or 9) if result.exit_code is None else result.exit_code
    return {
        "exit_code": None if timed_out else exit_code,
        "timed_out": timed_out,
        "duration_ms": round(result.wall_s * 1000),
    }


def _output(result: Result) -> dict[str, Text]:
    return {
        "stdout": _marked(result.stdout_bytes, result.stdout_truncated),
        "stderr": _marked(result.stderr_bytes, result.stderr_truncated),
    }


def _marked(kept: bytes, truncated: bool) -> Text:
    if truncated:
        return Text(Output(memoryview(kept)[:-_MARK_BYTES]), "\n...[truncated]")
    return Text(Output(kept))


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
    files: InputFiles = Field(default_factory=list)


class Execution:
    """One `/execute` request, from its job to its reply."""

    def __init__(self, caller: AsyncClient, config: Config, given: ExecuteRequest) -> None:
        self._caller = caller
        self._config = config
        self._given = given
        self._limits = _run_limits(config, given.timeout_ms)
        self._start_within_s = given.timeout_ms / 1000 + _CLIENT_WAITS_S
        self._inputs: dict[str, File] = {}

    async def submit(self, files: dict[str, File]) -> AsyncHandle:
        given, config = self._given, self._config
        self._inputs = with_clean_paths(files)
        if _RESERVED in self._inputs:
            raise InvalidJob(f"The path {_RESERVED!r} is reserved for the code; rename the file.")
        limits: dict[str, Any] = self._limits | {
            "timeout_s": await _lowered_timeout(self._caller, given, self._limits["timeout_s"]),
            "memory_mb": await memory_mb_for(self._caller, config),
        }
        job = Job(
            **self._program(),
            runtime=config.settings.onyx_runtime,
            stdin=given.stdin or "",
            limits=Limits(**limits),
            start_within_s=self._start_within_s,
        )
        return await self._caller.submit(job)

    @asynccontextmanager
    async def cancel_if_abandoned(self, handle: AsyncHandle) -> AsyncIterator[None]:
        """Cancel the job if its wait fails, since Onyx never learns the job's id."""
        watcher = asyncio.create_task(self._cancel_late_retry(handle))
        try:
            async with undone_on_error(handle.cancel):
                yield
        finally:
            watcher.cancel()

    async def exit_fields(self, result: Result) -> dict[str, Any]:
        """The exit status, and the produced files, each stored under its own id."""
        status, files = _exit_fields(result), []
        for path, file in result.files.items():
            unchanged = path in self._inputs and self._inputs[path].sha256 == file.sha256
            if not unchanged and path.rpartition("/")[2] != _RESERVED:
                stored = await self._caller.upload(file, ttl_s=self._config.onyx_file_ttl_s)
                files.append({"path": path, "kind": "file", "file_id": stored.id})
        return {**status, "files": files}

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
    handle = await execution.submit(await find_files(caller, body.files))
    async with execution.cancel_if_abandoned(handle), interruptible(request):
        result = await handle.result()
    return reply(_output(result) | await execution.exit_fields(result))


@router.post("/execute/stream", response_class=Response, responses=EVENTS)
async def execute_streaming(caller: Caller, config: Configured, body: ExecuteRequest) -> Response:
    """Run Python, with server-sent `output` events and then one `result` or `error`."""
    execution = Execution(caller, config, body)
    files = await find_files(caller, body.files)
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
    given = _run_limits(config, body.timeout_ms)
    given["timeout_s"] = await _lowered_timeout(caller, body, given["timeout_s"])
    limits = Limits(**given)
    if len(body.cmd) + _QUOTING_BYTES * body.cmd.count("'") > MAX_CODE_BYTES:
        raise InvalidJob(
            f"cmd is over {size_text(MAX_CODE_BYTES)} once quoted; put data in a file."
        )
    session = await named_session(caller, session_id)
    async with interruptible(request):
        await session.shell(":")  # Discard what background processes printed meanwhile.
        result = await session.shell(_IN_OWN_GROUP.format(shlex.quote(body.cmd)), limits=limits)
    if result.status in ("cpu_limit", "output_limit"):  # The session reports its own interrupt.
        result = result.model_copy(update={"exit_code": _KILLED})
    return reply(_output(result) | _exit_fields(result))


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
