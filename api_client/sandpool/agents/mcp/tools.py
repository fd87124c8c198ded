"""The server's tools. Each is its arguments, its description, and what it does."""

import tempfile
from abc import abstractmethod
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar

from pydantic import Field

from sandpool import Entry, RuntimeInfo
from sandpool.agents import images, prompts
from sandpool.agents.arguments import Arguments, Refused, Timeout
from sandpool.agents.mcp.root import Root
from sandpool.agents.replies import ToolReply
from sandpool.agents.steps import Steps, ask, blocking
from sandpool.agents.tool_session import AnySession, ToolSession
from sandpool.formatting import MIB, size_text
from sandpool.text import decode_source

_WorkspacePath = Annotated[str, Field(description="In the sandbox, relative to /workspace.")]


class SandboxTool(Arguments):
    name: ClassVar[str]
    description: ClassVar[str]
    read_only: ClassVar[bool] = False

    @abstractmethod
    def perform(self, bench: ToolSession, session: AnySession) -> Steps[ToolReply]: ...


class RunPython(SandboxTool):
    name = "run_python"
    description = f"Run Python in a private Linux sandbox. {prompts.PYTHON} {{about}}"

    code: Annotated[str, Field(description="The source itself, without Markdown fences.")]
    timeout_s: Timeout = None

    def perform(self, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        return bench.run_code("python", self.code, self.timeout_s, session)


class RunShell(SandboxTool):
    name = "run_shell"
    description = f"Run Bash commands in the sandbox, not on the user's computer. {prompts.SHELL}"

    command: Annotated[str, Field(description="One or more lines of Bash.")]
    timeout_s: Timeout = None

    def perform(self, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        return bench.run_code("shell", self.command, self.timeout_s, session)


class WriteFile(SandboxTool):
    name = "write_file"
    description = "Save text as a file in the sandbox, making folders and replacing an old file."

    path: _WorkspacePath
    content: Annotated[str, Field(description="The whole text of the file.")]

    def perform(self, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        yield from ask(session.write, self.path, self.content)
        return ToolReply(f"Wrote {self.path} ({size_text(len(self.content.encode()))}).")


class ReadFile(SandboxTool):
    name = "read_file"
    description = "Read a text file, or look at an image, in the sandbox. Long text is trimmed."
    read_only = True

    path: _WorkspacePath

    def perform(self, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        data: bytes = yield from ask(session.read, self.path)
        about = f"{self.path} ({size_text(len(data))})"
        if images.is_picture(self.path):
            if image := (yield from bench.pictures.fitted(self.path, data)):
                return ToolReply(f"The image is {about}.", images=(image,))
            raise Refused(images.unfit([about]))
        text = yield from blocking(decode_source, data)
        if "\0" in text:
            raise Refused(f"{about} is not text; examine it with run_python.")
        shown = prompts.trimmed(text, bench.max_chars, "print a part with run_shell and `sed -n`")
        return ToolReply(shown if text.strip() else f"{about} is blank.")


class ListFiles(SandboxTool):
    name = "list_files"
    description = "List a folder in the sandbox, with sizes."
    read_only = True

    path: Annotated[str, Field(description="Relative to /workspace, which is the default.")] = ""
    recursive: Annotated[bool, Field(description="Whether to list subfolders too.")] = False

    def perform(self, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        entries = yield from ask(session.list, self.path, recursive=self.recursive)
        return _listing(entries, bench)


class HostTool(Arguments):
    """Offered only with a root."""

    name: ClassVar[str]
    description: ClassVar[str]
    read_only: ClassVar[bool] = False

    @abstractmethod
    def perform(self, root: Root, bench: ToolSession, session: AnySession) -> Steps[ToolReply]: ...


class ListHostFiles(HostTool):
    name = "list_host_files"
    description = "List what the user shares from their computer: {root}, or a folder in it."
    read_only = True

    host_path: Annotated[str, Field(description="Relative to the shared folder.")] = ""

    def perform(self, root: Root, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        return _listing((yield from blocking(root.entries, root.place(self.host_path))), bench)


class Upload(HostTool):
    name = "upload"
    description = (
        "Copy a file or folder from {root} on the user's computer into the sandbox. Code sees "
        "none of the user's files until they are uploaded."
    )

    host_path: Annotated[str, Field(description="Relative to the shared folder; '.' is all of it.")]
    path: Annotated[
        str | None, Field(description="Its new path in the sandbox. By default, its name.")
    ] = None

    def perform(self, root: Root, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        place = root.place(self.host_path)
        path = place.name if self.path is None else self.path
        disk_mb = bench.limits.disk_mb
        if "disk_mb" not in bench.limits.model_fields_set:
            runtimes: dict[str, RuntimeInfo] = yield from ask(bench.client.runtimes)
            disk_mb = runtimes[bench.runtime].limits.disk_mb
        with _staging() as staging:
            copy = Path(staging, place.name or "root")
            copied = yield from blocking(root.copy_out, place, copy, disk_mb * MIB)
            if path.endswith("/") and copy.is_file():
                path += place.name
            paths: list[str] = yield from ask(session.upload, copy, path)
        text = f"Now in /workspace: {prompts.listed(paths)}." if paths else "It holds no files."
        if copied.skipped:
            text += f" Links and special files were left out: {prompts.listed(copied.skipped)}."
        return ToolReply(text)


class Download(HostTool):
    name = "download"
    description = (
        "Copy a file or folder from the sandbox to {root} on the user's computer. Files that stay "
        "in the sandbox are lost when it closes."
    )

    path: _WorkspacePath
    host_path: Annotated[
        str | None, Field(description="Its new path in the shared folder. By default, its name.")
    ] = None
    overwrite: Annotated[bool, Field(description="Whether to replace existing files.")] = False

    def perform(self, root: Root, bench: ToolSession, session: AnySession) -> Steps[ToolReply]:
        name = PurePosixPath("/workspace", self.path).name
        whole = PurePosixPath("/workspace", self.path) == PurePosixPath("/workspace")
        place = root.place(("" if whole else name) if self.host_path is None else self.host_path)
        with _staging() as staging:
            copy = Path(staging, "copy")
            saved: list[Path] = yield from ask(session.download, self.path, copy)
            if saved == [copy] and self.host_path is not None:
                into = self.host_path.endswith("/") or (yield from blocking(root.is_folder, place))
                place = place / name if into else place
            files = {place / each.relative_to(copy): each for each in saved}
            yield from blocking(root.copy_in, files, overwrite=self.overwrite)
        names = prompts.listed([str(each) for each in files])
        return ToolReply(f"Now in {root.path}: {names}." if files else "It holds no files.")


SANDBOX_TOOLS: list[type[SandboxTool]] = [RunPython, RunShell, WriteFile, ReadFile, ListFiles]
HOST_TOOLS: list[type[HostTool]] = [ListHostFiles, Upload, Download]


def _staging() -> tempfile.TemporaryDirectory[str]:
    """The client sees only this folder, so that `Root` alone touches the user's."""
    return tempfile.TemporaryDirectory(prefix="sandpool-mcp-", ignore_cleanup_errors=True)


def _listing(entries: list[Entry], bench: ToolSession) -> ToolReply:
    marks = {"folder": "/", "link": " (link)", "other": " (special)"}
    lines = [
        each.path + marks.get(each.kind, f" ({size_text(each.size_bytes)})") for each in entries
    ]
    text = prompts.trimmed("\n".join(lines), bench.max_chars, "list a smaller folder")
    return ToolReply(text or "The folder is empty.")
