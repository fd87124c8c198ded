"""OpenAI's containers, and the routes of /openai/v1/containers."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, Self

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, Field, ValidationError

from sandpool import AsyncClient, AsyncSession, File, Limits, NotFound, SessionInfo, SessionRefused
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.files import find_file, input_files, workspace_name
from sandpool.http.compat.openai.protocol import BadParam, Json, Paging, new_router, unknown
from sandpool.http.compat.openai.schemas import ContainerOptions, MemoryLimit, Name, Params
from sandpool.http.compat.openai.workspace import ROOT, ContainerFile, Workspace
from sandpool.http.config import OpenAISettings
from sandpool.http.dialect import Caller, Configured
from sandpool.http.disconnect import interruptible, undone_on_error
from sandpool.http.openapi import DOWNLOAD, FORM_BODY, body_like, takes
from sandpool.http.parsing import json_of
from sandpool.http.responses import download, reply
from sandpool.http.uploads import disk_limit_for, form_upload, is_form, temporary_file
from sandpool.threads import offload_if_large

IDLE_MINUTES = 20


class ContainerMetadata(BaseModel):
    name: str
    auto: bool = False
    memory_limit: MemoryLimit | None = None


@dataclass(frozen=True)
class Container:
    """A snapshot of a container, which is a session with `openai` metadata."""

    session: AsyncSession
    info: SessionInfo
    label: ContainerMetadata

    @classmethod
    async def attach(cls, caller: AsyncClient, session_id: str, given_id: str) -> Self:
        with suppress(NotFound):
            if found := cls._of(caller, await caller.session(id=session_id).info()):
                return found
        raise unknown("container for", given_id)

    @classmethod
    async def all(cls, caller: AsyncClient) -> list[Self]:
        return [found for info in await caller.sessions() if (found := cls._of(caller, info))]

    @classmethod
    def _of(cls, caller: AsyncClient, info: SessionInfo) -> Self | None:
        try:
            label = ContainerMetadata.model_validate(info.metadata.get("openai"))
        except ValidationError:
            return None
        return cls(caller.session(id=info.id), info, label)

    @property
    def id(self) -> str:
        return ids.container_id(self.info.id, self.info.opened_at)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.session)

    def json(self) -> Json:
        minutes = round(self.info.idle_timeout_s / 60)
        return {
            "id": self.id,
            "object": "container",
            "name": self.label.name,
            "status": "running",
            "created_at": int(self.info.opened_at.timestamp()),
            "last_active_at": int(self.info.used_at.timestamp()),
            "expires_after": {"anchor": "last_active_at", "minutes": minutes},
            "memory_limit": self.label.memory_limit,
        }


async def open_container(
    caller: AsyncClient,
    settings: OpenAISettings,
    label: ContainerMetadata,
    files: Mapping[str, File],
    idle_minutes: int = IDLE_MINUTES,
) -> Container:
    limits: dict[str, Any] = await disk_limit_for(caller, settings.runtime, files.values())
    if label.memory_limit:
        limits["memory_mb"] = _memory_mb(label.memory_limit)
    open_session = partial(
        caller.session,
        runtime=settings.runtime,
        limits=Limits(**limits),
        idle_timeout_s=idle_minutes * 60,
        metadata={"openai": label.model_dump()},
    )
    try:
        session = await open_session()
    except SessionRefused:  # Nobody deletes an auto container, so one may be taking the room.
        if not await _evict_auto(caller, _memory_mb(label.memory_limit), settings.auto_kept_s):
            raise
        session = await open_session()
    async with undone_on_error(session.close):
        await Workspace(session).add(files)
        return Container(session, await session.info(), label)


async def check_options(
    caller: AsyncClient, runtime_name: str, options: ContainerOptions, prefix: str = ""
) -> None:
    """Refuses what the runtime cannot give. `prefix` is where the options lie in the request."""
    runtime = (await caller.runtimes()).get(runtime_name)
    if runtime is None:
        return  # Opening the session says so, and lists the others.
    if not runtime.echoes:
        raise BadParam(
            "model",
            f"The runtime {runtime.name!r} is not Python; have the operator change "
            "SANDPOOL_OPENAI_RUNTIME",
        )
    if options.network_policy and runtime.network:
        raise BadParam(
            f"{prefix}network_policy",
            f"The runtime {runtime.name!r} has a network; leave this out, or have the operator "
            "change SANDPOOL_OPENAI_RUNTIME",
        )
    if options.memory_limit and _memory_mb(options.memory_limit) > runtime.ceilings.memory_mb:
        raise BadParam(
            f"{prefix}memory_limit",
            f"The ceiling is {runtime.ceilings.memory_mb} MB; ask for less, or have the operator "
            f"raise `ceilings.memory_mb` of the runtime {runtime.name!r}",
        )


async def _evict_auto(caller: AsyncClient, wanted_mb: int, kept_s: float) -> bool:
    """Close the least recently used idle auto container, and return whether there was one.

    It must be at least `wanted_mb` large, or a request that can never fit would close them all.
    """
    idle = [it for it in await Container.all(caller) if it.label.auto and not it.info.busy]
    large = [it for it in idle if _memory_mb(it.label.memory_limit) >= wanted_mb]
    stalest = min(large, key=lambda it: it.info.used_at, default=None)
    if stalest is None or (datetime.now(UTC) - stalest.info.used_at).total_seconds() < kept_s:
        return False
    await stalest.session.close()
    return True


def _memory_mb(limit: MemoryLimit | None) -> int:
    return int(limit.removesuffix("g")) * 1024 if limit else 0


router = new_router("/containers")


async def named_container(caller: Caller, container_id: str) -> Container:
    return await Container.attach(caller, ids.uuid_in("container", container_id), container_id)


Named = Annotated[Container, Depends(named_container)]


class ContainerExpiry(Params):
    anchor: Literal["last_active_at"] = "last_active_at"
    minutes: int = Field(default=IDLE_MINUTES, ge=1, le=30 * 24 * 60)


class ContainerRequest(ContainerOptions):
    model_config = body_like({"name": "analysis"})

    name: Name
    expires_after: ContainerExpiry = Field(default_factory=ContainerExpiry)


class ContainerPaging(Paging):
    name: str | None = None


class _ByFileId(Params):
    file_id: Name


_FILE_BODY = FORM_BODY | {"application/json": {"schema": _ByFileId.model_json_schema()}}


@router.post("")
async def create_container(
    request: Request, caller: Caller, config: Configured, body: ContainerRequest
) -> Response:
    """Start a container that keeps its variables and files between responses."""
    await check_options(caller, config.openai.runtime, body)
    files = await input_files(caller, body.file_ids, "file_ids")
    label = ContainerMetadata(name=body.name, memory_limit=body.memory_limit)
    async with interruptible(request):
        minutes = body.expires_after.minutes
        return reply((await open_container(caller, config.openai, label, files, minutes)).json())


@router.get("")
async def list_containers(caller: Caller, paging: Annotated[ContainerPaging, Query()]) -> Response:
    """The running containers."""
    found = [
        it.json() for it in await Container.all(caller) if paging.name in (None, it.label.name)
    ]
    return paging.by_id(found, ids.CONTAINER)


@router.get("/{container_id}")
async def get_container(container: Named) -> Response:
    """One that has expired is 404."""
    return reply(container.json())


@router.delete("/{container_id}")
async def delete_container(container: Named) -> Response:
    """Destroy the container, and stop what runs in it."""
    await container.session.close()
    return reply({"id": container.id, "object": "container.deleted", "deleted": True})


@router.post("/{container_id}/files", openapi_extra=takes(_FILE_BODY))
async def create_container_file(
    request: Request, caller: Caller, config: Configured, container: Named
) -> Response:
    """Save an upload or a stored file in the working directory, under its own name."""
    if not is_form(request):
        file = await find_file(caller, await _file_id_in(request))
        return await _add(request, container, workspace_name(file.path, "file_id"), file)
    upload = await form_upload(request, config.max_file_bytes)
    path = workspace_name(upload.name, "file")
    async with temporary_file(caller, upload.chunks()) as file:
        for name in await upload.fields():
            raise BadParam(name[:80], "An upload takes only the part `file`; leave this out")
        return await _add(request, container, path, file)


@router.get("/{container_id}/files")
async def list_container_files(
    request: Request, container: Named, paging: Annotated[Paging, Query()]
) -> Response:
    """Every regular file under the working directory, by the time of its last change."""
    async with interruptible(request):
        files = await container.workspace.files()
    return paging.by_position([_file_json(container, file) for file in files])


@router.get("/{container_id}/files/{file_id}")
async def get_container_file(request: Request, container: Named, file_id: str) -> Response:
    """Its path and size."""
    async with interruptible(request):
        return reply(_file_json(container, await container.workspace.file(ids.path_of(file_id))))


@router.get("/{container_id}/files/{file_id}/content", response_class=Response, responses=DOWNLOAD)
async def download_container_file(request: Request, container: Named, file_id: str) -> Response:
    """Its bytes, as they are now."""
    async with interruptible(request):
        file = await container.session.file(ids.path_of(file_id))
    return await download(file)


@router.delete("/{container_id}/files/{file_id}")
async def delete_container_file(request: Request, container: Named, file_id: str) -> Response:
    """Remove it from the container."""
    async with interruptible(request):
        await container.workspace.delete(ids.path_of(file_id))
    return reply({"id": file_id, "object": "container.file.deleted", "deleted": True})


async def _file_id_in(request: Request) -> str:
    try:
        given = await json_of(request)
        validate = partial(_ByFileId.model_validate, given)
        return (await offload_if_large(given, request.state.caller, validate)).file_id
    except (ValueError, RecursionError):
        remedy = 'Send a form with the part `file`, or JSON with only `{"file_id": "..."}`'
        raise BadParam("file_id", remedy) from None


async def _add(request: Request, container: Container, path: str, file: File) -> Response:
    async with interruptible(request):
        await container.workspace.add({path: file})
        return reply(_file_json(container, await container.workspace.file(path)))


def _file_json(container: Container, file: ContainerFile) -> Json:
    return {
        "id": ids.container_file_id(file.path),
        "object": "container.file",
        "container_id": container.id,
        "created_at": int(file.modified_at),
        "bytes": file.size_bytes,
        "path": f"{ROOT}/{file.path}",
        "source": "user" if file.uploaded else "assistant",
    }
