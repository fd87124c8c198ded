"""Converts ids, paths, limits and results between Onyx and sandpool."""

import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from fastapi import Depends
from pydantic import BaseModel, Field, StrictStr

from sandpool import AsyncClient, AsyncSession, File, InvalidJob, Result
from sandpool.http.config import Config
from sandpool.http.dialect import Caller
from sandpool.http.errors import unavailable
from sandpool.http.json_stream import Output, Text
from sandpool.http.uploads import disk_limit_for
from sandpool.models.inputs import MAX_FILES
from sandpool.models.paths import clean_path

VERSION = "0.4.4"
"""Onyx chooses its routes by this: it needs 0.4.0 for sessions, and expects more from 0.5.0."""
_MARK_BYTES = 32


class InputFile(BaseModel):
    path: StrictStr
    file_id: StrictStr


InputFiles = Annotated[list[InputFile], Field(max_length=MAX_FILES, fail_fast=True)]


def onyx_session_id(session_id: str) -> str:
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


def run_limits(config: Config, timeout_ms: int) -> dict[str, Any]:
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


async def session_limits(
    caller: AsyncClient, config: Config, files: Iterable[File]
) -> dict[str, Any]:
    room = await disk_limit_for(caller, config.settings.onyx_runtime, files)
    return {"memory_mb": config.onyx.memory_limit_mb, **room}


def exit_fields(result: Result) -> dict[str, Any]:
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


def output(result: Result) -> dict[str, Text]:
    return {
        "stdout": _marked(result.stdout_bytes, result.stdout_truncated),
        "stderr": _marked(result.stderr_bytes, result.stderr_truncated),
    }


def _marked(kept: bytes, truncated: bool) -> Text:
    if truncated:
        return Text(Output(memoryview(kept)[:-_MARK_BYTES]), "\n...[truncated]")
    return Text(Output(kept))
