"""A session for asyncio. Each method does what its namesake in `sync_session` does."""

import asyncio
import builtins
import inspect
import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from sandpool.client import transferring
from sandpool.client.core import Deadline
from sandpool.client.sessioning import Attachment
from sandpool.client.sync_session import OnOutput
from sandpool.errors import SandpoolError
from sandpool.models.file import File
from sandpool.models.inputs import FileContent
from sandpool.models.limits import Limits
from sandpool.models.result import Result
from sandpool.models.session import Entry, SessionInfo
from sandpool.store.commands import Operation, T


class _Runner(Protocol):
    async def __call__(self, steps: Operation[T], deadline: Deadline | None = None) -> T: ...


class AsyncSession:
    """`Session` for asyncio. It opens when it is awaited, entered with `async with`, or used."""

    def __init__(self, runner: _Runner, attachment: Attachment) -> None:
        self._runner = runner
        self._attachment = attachment
        self._opening = asyncio.Lock()

    @property
    def id(self) -> str:
        """What `client.session(id=...)` takes. Empty until it has opened."""
        return self._attachment.id

    async def run(
        self, code: str, *, limits: Limits | None = None, on_output: OnOutput | None = None
    ) -> Result:
        """Run Python, and echo a final expression. `on_output` may be a coroutine function."""
        return await self._call("python", code, limits, on_output)

    async def shell(
        self, command: str, *, limits: Limits | None = None, on_output: OnOutput | None = None
    ) -> Result:
        """Run a command in a Bash that keeps its directory and variables."""
        return await self._call("shell", command, limits, on_output)

    async def write(self, path: str, content: FileContent) -> None:
        """Save text, bytes, a local `Path` or a result's `File` in the workspace."""
        await self._do(transferring.write(self._attachment, {path: content}))

    async def read(self, path: str) -> bytes:
        """The content of a file in the workspace."""
        return await self._do(transferring.read(self._attachment, path))

    async def file(self, path: str) -> File:
        """A copy of a file in the workspace, to stream, or to give to a job."""
        return await self._do(transferring.fetch(self._attachment, path))

    async def list(self, path: str = "", *, recursive: bool = False) -> builtins.list[Entry]:
        """What a folder of the workspace holds."""
        return await self._do(transferring.list_entries(self._attachment, path, recursive))

    async def upload(
        self, source: str | os.PathLike[str], path: str | None = None
    ) -> builtins.list[str]:
        """Copy a local file or folder to `path`, by default its name."""
        return await self._do(transferring.upload(self._attachment, Path(source), path))

    async def download(self, path: str, destination: str | os.PathLike[str]) -> builtins.list[Path]:
        """Copy a file, or what a folder holds, to `destination`."""
        return await self._do(transferring.download(self._attachment, path, Path(destination)))

    async def info(self) -> SessionInfo:
        """Its worker, its age, and whether a call is under way."""
        return await self._do(self._attachment.info())

    async def close(self) -> None:
        """End the session for everybody, and have its container destroyed."""
        await self._runner(self._attachment.close())

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        async with self._opening:
            try:
                await self._runner(self._attachment.connect(), Deadline(None))
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._attachment.owns:
            with suppress(SandpoolError):
                await self.close()

    def __repr__(self) -> str:
        return f"AsyncSession({self.id!r})"

    async def _call(
        self,
        kind: Literal["python", "shell"],
        code: str,
        limits: Limits | None,
        on_output: OnOutput | None,
    ) -> Result:
        call = await self._do(self._attachment.code_call(kind, code, limits))
        try:
            while call.result is None:
                events = await self._do(call.next_events())
                if not on_output:
                    continue
                for event in events:
                    if inspect.isawaitable(returned := on_output(event)):
                        await returned
        except BaseException:
            with suppress(SandpoolError):
                await asyncio.shield(self._runner(call.abandon()))
            raise
        return call.result

    async def _do(self, steps: Operation[T]) -> T:
        if not self._attachment.connected:
            await self
        return await self._runner(steps, Deadline(None))
