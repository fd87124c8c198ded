"""A session for ordinary, threaded code."""

import builtins
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Protocol, Self

from sandpool.client import transferring
from sandpool.client.core import Deadline
from sandpool.client.sessioning import Attachment
from sandpool.errors import SandpoolError
from sandpool.models.file import File
from sandpool.models.inputs import FileContent
from sandpool.models.limits import Limits
from sandpool.models.result import Event, Result
from sandpool.models.session import Entry, SessionInfo
from sandpool.store.commands import Operation, T

OnOutput = Callable[[Event], object]


class _Runner(Protocol):
    def __call__(self, steps: Operation[T], deadline: Deadline | None = None) -> T: ...


class Session:
    """One container that keeps its variables and files between calls. See `Client.session`.

    Calls run in the order in which they were sent, from any thread or process, and never twice.
    Each raises `SessionLost` once the session has ended.
    """

    def __init__(self, runner: _Runner, attachment: Attachment) -> None:
        self._runner = runner
        self._attachment = attachment
        try:
            self._do(attachment.connect())
        except BaseException:
            self.__exit__()
            raise

    @property
    def id(self) -> str:
        """What `client.session(id=...)` takes."""
        return self._attachment.id

    def run(
        self, code: str, *, limits: Limits | None = None, on_output: OnOutput | None = None
    ) -> Result:
        """Run Python, and echo a final expression. Figures and changed files come back."""
        return self._call("python", code, limits, on_output)

    def shell(
        self, command: str, *, limits: Limits | None = None, on_output: OnOutput | None = None
    ) -> Result:
        """Run a command in a Bash that keeps its directory and variables."""
        return self._call("shell", command, limits, on_output)

    def write(self, path: str, content: FileContent) -> None:
        """Save text, bytes, a local `Path` or a result's `File` in the workspace."""
        self._do(transferring.write(self._attachment, {path: content}))

    def read(self, path: str) -> bytes:
        """The content of a file in the workspace."""
        return self._do(transferring.read(self._attachment, path))

    def file(self, path: str) -> File:
        """A copy of a file in the workspace, to stream, or to give to a job."""
        return self._do(transferring.fetch(self._attachment, path))

    def list(self, path: str = "", *, recursive: bool = False) -> builtins.list[Entry]:
        """What a folder of the workspace holds."""
        return self._do(transferring.list_entries(self._attachment, path, recursive))

    def upload(self, source: str | os.PathLike[str], path: str | None = None) -> builtins.list[str]:
        """Copy a local file or folder to `path`, by default its name. Returns the new paths."""
        return self._do(transferring.upload(self._attachment, Path(source), path))

    def download(self, path: str, destination: str | os.PathLike[str]) -> builtins.list[Path]:
        """Copy a file, or what a folder holds, to `destination`. Returns the local files."""
        return self._do(transferring.download(self._attachment, path, Path(destination)))

    def info(self) -> SessionInfo:
        """Its worker, its age, and whether a call is under way."""
        return self._do(self._attachment.info())

    def close(self) -> None:
        """End the session for everybody, and have its container destroyed."""
        self._runner(self._attachment.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Closes a session that this object opened, but not one that it only reattached to."""
        if self._attachment.owns:
            with suppress(SandpoolError):  # It then ends by its idle timeout.
                self.close()

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def _call(
        self,
        kind: Literal["python", "shell"],
        code: str,
        limits: Limits | None,
        on_output: OnOutput | None,
    ) -> Result:
        call = self._do(self._attachment.code_call(kind, code, limits))
        try:
            while call.result is None:
                for event in self._do(call.next_events()):
                    if on_output:
                        on_output(event)
        except BaseException:
            with suppress(SandpoolError):
                self._runner(call.abandon())
            raise
        return call.result

    def _do(self, steps: Operation[T]) -> T:
        return self._runner(steps, Deadline(None))
