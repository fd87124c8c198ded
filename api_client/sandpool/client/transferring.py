"""Moves files and folders between a session's workspace and the caller."""

import json
import os
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from sandpool.client.calling import Call
from sandpool.client.checking import unreadable
from sandpool.client.sessioning import Attachment
from sandpool.errors import InvalidJob, NotFound, WorkspaceError
from sandpool.formatting import escape_unprintable
from sandpool.models.file import File
from sandpool.models.inputs import MAX_FILES, FileContent
from sandpool.models.job import Job
from sandpool.models.paths import clean_path, local_path
from sandpool.models.result import Result
from sandpool.models.session import Entry
from sandpool.store.commands import Operation, blocking
from sandpool.store.sessions import CallRequest

MAX_UPLOAD_FILES = 10_000
_MOST_QUOTED = 1200
"""Characters of the supervisor's error that a message repeats."""
_MISSING = 2
"""The supervisor's exit code for a path that does not exist."""


def write(session: Attachment, files: Mapping[str, FileContent]) -> Operation[None]:
    pairs = iter({_inside(path): content for path, content in files.items()}.items())
    while some := dict(islice(pairs, MAX_FILES)):
        stored, blobs = yield from session.packer().contents(Job(code="", files=some).files)
        request = CallRequest(kind="write", files=stored)
        _checked((yield from Call(session.core, session.id, request, blobs).complete()))


def read(session: Attachment, path: str) -> Operation[bytes]:
    return (yield from blocking((yield from fetch(session, path)).read))


def fetch(session: Attachment, path: str) -> Operation[File]:
    path = _inside(path)
    result = yield from _ask(session, CallRequest(kind="read", path=path, recursive=False))
    if path not in result.files:
        why = result.files_omitted.get(path, "it is a folder")
        raise WorkspaceError(f"{path!r} cannot be read, since {why}; see `list` and `download`.")
    return result.files[path]


def list_entries(session: Attachment, path: str, recursive: bool) -> Operation[list[Entry]]:
    request = CallRequest(kind="list", path=_inside(path, root_too=True), recursive=recursive)
    result = yield from _ask(session, request)
    try:
        rows = map(json.loads, result.stdout_bytes.splitlines())
        return [
            Entry(path=escape_unprintable(row[0]), kind=row[1], size_bytes=row[2]) for row in rows
        ]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise WorkspaceError(
            "The listing is too long, or damaged; list a smaller folder."
        ) from None


def upload(session: Attachment, source: Path, path: str | None) -> Operation[list[str]]:
    source = local_path(source, InvalidJob)
    path = _inside(source.absolute().name if path is None else path, root_too=True)
    files = yield from blocking(partial(_local_files, source, path))
    yield from write(session, files)
    return list(files)


def download(session: Attachment, path: str, destination: Path) -> Operation[list[Path]]:
    path, destination = _inside(path, root_too=True), local_path(destination, InvalidJob)
    result = yield from _ask(session, CallRequest(kind="read", path=path))
    for omitted, why in result.files_omitted.items():
        if omitted == path or not ("link" in why or "regular" in why):
            raise WorkspaceError(
                f"{omitted!r} cannot come back, since {why}; download less, or an archive."
            )
    return (yield from blocking(partial(_save, result.files, path, destination)))


def _ask(session: Attachment, request: CallRequest) -> Operation[Result]:
    return _checked((yield from Call(session.core, session.id, request).complete()))


def _checked(result: Result) -> Result:
    if result.ok:
        return result
    said = result.stderr_bytes[: 4 * _MOST_QUOTED].decode(errors="replace")[:_MOST_QUOTED]
    problem = escape_unprintable(said) or result.message.rstrip(".")
    if result.exit_code == _MISSING:
        raise NotFound(f"{problem}; see `list` for what the workspace has.")
    full = "disk" in result.limits_hit
    remedy = "delete files, or open a session with a larger disk_mb" if full else "check the path"
    raise WorkspaceError(result.message if result.status == "failed" else f"{problem}; {remedy}.")


def _inside(path: str, *, root_too: bool = False) -> str:
    """Code in the session knows the workspace as /workspace, so callers may too."""
    path = str(path)
    relative = f"{path}/".removeprefix("/workspace/").rstrip("/") if path.strip("/") else path
    if root_too and relative in ("", "."):
        return ""
    try:
        return clean_path(relative)
    except ValueError as error:
        raise InvalidJob(f"In a session, {error}.") from None


def _local_files(source: Path, path: str) -> dict[str, Path]:
    """Links inside a folder are left out, since they may lead anywhere on this host."""
    if not source.is_dir():
        return {path or source.name: source}

    def refuse(error: OSError) -> None:
        raise unreadable(Path(error.filename), error)

    files = {}
    for folder, _, names in os.walk(source, onerror=refuse):
        for local in (Path(folder, name) for name in sorted(names)):
            if local.is_file() and not local.is_symlink():
                files[Path(path, local.relative_to(source)).as_posix()] = local
        if len(files) > MAX_UPLOAD_FILES:
            raise InvalidJob(f"{source} has over {MAX_UPLOAD_FILES} files; upload an archive.")
    return files


def _save(files: Mapping[str, File], path: str, destination: Path) -> list[Path]:
    if path in files:
        target = destination / Path(path).name if destination.is_dir() else destination
        targets = {target: files[path]}
    else:
        prefix = f"{path}/" if path else ""
        targets = {destination / name.removeprefix(prefix): file for name, file in files.items()}
    for target in targets:
        if not target.resolve().is_relative_to(destination.resolve()):
            raise WorkspaceError(f"A link leads {target} out of {destination}; remove the link.")
    try:
        return [file.save(target) for target, file in targets.items()]
    except OSError as error:
        raise WorkspaceError(
            f"Cannot write {error.filename} ({error.strerror}); choose another place."
        ) from None
