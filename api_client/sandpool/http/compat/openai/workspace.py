"""Lists, adds and deletes the files of a container.

OpenAI reports a file's age and whether it was uploaded, which a session's listing lacks. So `find`
lists the files, and uploads are logged in the container's /tmp, out of the program's way. The
program can forge both, but misleads only its own caller.
"""

import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sandpool import AsyncSession, File, WorkspaceError
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.protocol import unknown
from sandpool.http.errors import unavailable
from sandpool.models.paths import clean_path

ROOT = "/workspace"
_UPLOAD_LOG = "/tmp/.sandpool-uploads"
# Background processes print to the same stream, so records are delimited by NULs.
_RECORD = r"\0file %i:%T@ %s %p\0"
_RECORDS = re.compile(rb"\0file (\d+:(\d{1,11}\.\d{1,12})) (\d{1,18}) \./([^\0]+)\0")
_MARKS = re.compile(rb"([0-9a-f]{24}):([0-9a-f]{24})")
_UPLOAD = r"\0upload %i:%T@\0"
_UPLOADS = re.compile(rb"\0upload ([\d:.]+)\0")


@dataclass(frozen=True, order=True)
class ContainerFile:
    modified_at: float
    path: str
    size_bytes: int
    uploaded: bool


class Workspace:
    def __init__(self, session: AsyncSession) -> None:
        self._session = session

    async def files(self) -> list[ContainerFile]:
        """Oldest first."""
        return await self._find(".")

    async def file(self, path: str) -> ContainerFile:
        for found in await self._find(f"{_arguments([path])} -maxdepth 0"):
            if found.path == path:
                return found
        raise unknown("container file", ids.container_file_id(path))

    async def add(self, files: Mapping[str, File]) -> None:
        if not files:
            return
        for path, file in files.items():
            await self._session.write(path, file)
        marks = " ".join(_mark(path, file) for path, file in files.items())
        found = f"find {_arguments(files)} -maxdepth 0 -printf '{_UPLOAD}'"
        await self._shell(f"{{ {found}; echo {marks}; }} >> {_UPLOAD_LOG}")

    async def add_new(self, files: Mapping[str, File]) -> None:
        """Add files, except those already added at that path, which the code may have edited."""
        if not files:
            return
        find = f"find {_arguments(files)} -maxdepth 0 -type f -printf '{_RECORD}'"
        text = await self._shell(f"cat {_UPLOAD_LOG}; {find}")
        there = {path for *_, path in _RECORDS.findall(text)}
        latest = {b"%b:%b" % pair for pair in dict(_MARKS.findall(text)).items()}
        await self.add(
            {
                path: file
                for path, file in files.items()
                if path.encode() not in there or _mark(path, file).encode() not in latest
            }
        )

    async def delete(self, path: str) -> None:
        await self.file(path)
        if b"\0deleted\0" not in await self._shell(
            rf"rm -f {_arguments([path])} && printf '\0deleted\0'"
        ):
            raise WorkspaceError(f"{path!r} cannot be deleted; make its folder writable.")

    async def _find(self, where: str) -> list[ContainerFile]:
        text = await self._shell(f"cat {_UPLOAD_LOG}; find {where} -type f -printf '{_RECORD}'")
        uploads, found = set(_UPLOADS.findall(text)), []
        for identity, time, size, path in _RECORDS.findall(text):
            with suppress(ValueError):  # No route could name such a path.
                clean = clean_path(path.decode())
                found.append(ContainerFile(float(time), clean, int(size), identity in uploads))
        return sorted(found)

    async def _shell(self, command: str) -> bytes:
        """Return a command's stdout. A missing file fails it, so the exit code is ignored."""
        script = rf"(cd {ROOT} && {{ {command}; printf '\0ran\0'; }}) 2>/dev/null"
        result = await self._session.shell(script)
        if result.status == "failed":
            raise unavailable(result.message)
        if result.stdout_truncated:
            raise WorkspaceError("The container has too many files to list; delete some by code.")
        if b"\0ran\0" not in result.stdout_bytes:
            raise WorkspaceError(
                "The container cannot look at its files; end the processes that use up its "
                f"limits, or create another. {result.message}".strip()
            )
        return result.stdout_bytes


def _arguments(paths: Iterable[str]) -> str:
    return " ".join(shlex.quote(f"./{path}") for path in paths)


def _mark(path: str, file: File) -> str:
    return f"{hashlib.sha256(path.encode()).hexdigest()[:24]}:{file.sha256[:24]}"
