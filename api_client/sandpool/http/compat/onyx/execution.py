"""One of Onyx's executions, as a job."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictInt, StrictStr

from sandpool import AsyncClient, AsyncHandle, File, InvalidJob, Job, Limits, Result, SandpoolError
from sandpool.http.compat.onyx import terms
from sandpool.http.config import Config
from sandpool.http.openapi import body_like

_RESERVED = "__main__.py"
_OUR_SOURCE = "main.py"
_SET_ASIDE = ".sandpool-main.py"
_CLIENT_WAITS_S = 10
"""How long past `timeout_ms` Onyx waits. A job that starts later would run for nobody."""
_LOOK_EVERY_S = 1

# To Onyx, main.py is a name like any other, while a job's code has it. So when an input takes
# that name, the code goes where Onyx puts it, and this starts it.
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
    files: terms.InputFiles = Field(default_factory=list)


class Execution:
    def __init__(self, caller: AsyncClient, config: Config, given: ExecuteRequest) -> None:
        self._caller = caller
        self._config = config
        self._given = given
        self._limits = terms.run_limits(config, given.timeout_ms)
        self._start_within_s = given.timeout_ms / 1000 + _CLIENT_WAITS_S
        self._inputs: dict[str, File] = {}

    async def submit(self, files: dict[str, File]) -> AsyncHandle:
        given, config = self._given, self._config
        self._inputs = terms.checked(files)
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
    async def attending(self, handle: AsyncHandle) -> AsyncIterator[None]:
        """Onyx never learns a job's id, so one whose wait has ended is of no use to anybody."""
        watcher = asyncio.create_task(self._cancel_late_retry(handle))
        try:
            yield
        except BaseException:
            with suppress(SandpoolError):
                await handle.cancel()
            raise
        finally:
            watcher.cancel()

    async def ending(self, result: Result) -> dict[str, Any]:
        """How it ended, with each produced file stored under an id of its own."""
        ending, files = terms.ending(result), []
        for path, file in result.files.items():
            unchanged = path in self._inputs and self._inputs[path].sha256 == file.sha256
            if not unchanged and path.rpartition("/")[2] != _RESERVED:
                stored = await self._caller.upload(file, ttl_s=self._config.onyx_file_ttl_s)
                files.append({"path": path, "kind": "file", "file_id": stored.id})
        return {**ending, "files": files}

    async def _cancel_late_retry(self, handle: AsyncHandle) -> None:
        """`start_within_s` bounds only the first start, and a retry can wait for ever."""
        await asyncio.sleep(self._start_within_s)
        status = "running"
        while status in ("queued", "running"):
            with suppress(SandpoolError):
                if (status := await handle.status()) == "queued":
                    await handle.cancel()
            await asyncio.sleep(_LOOK_EVERY_S)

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
