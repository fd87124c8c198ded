"""Routes of /openai/v1/containers."""

from functools import partial
from typing import Annotated, Literal

from fastapi import Depends, Query, Request, Response
from pydantic import Field

from sandpool import File
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.container import (
    IDLE_MINUTES,
    Container,
    ContainerMetadata,
    check_options,
    open_container,
)
from sandpool.http.compat.openai.files import find_file, input_files, workspace_name
from sandpool.http.compat.openai.protocol import BadParam, Json, Paging, new_router
from sandpool.http.compat.openai.schemas import ContainerOptions, Name, Params
from sandpool.http.compat.openai.workspace import ROOT, ContainerFile
from sandpool.http.dialect import Caller, Configured
from sandpool.http.disconnect import interruptible
from sandpool.http.openapi import DOWNLOAD, FORM_BODY, body_like
from sandpool.http.parsing import json_of
from sandpool.http.responses import download, reply
from sandpool.http.uploads import form_upload, is_form, temporary_file
from sandpool.threads import offload_if_large

router = new_router("/containers")


async def _named(caller: Caller, container_id: str) -> Container:
    return await Container.named(caller, container_id)


Named = Annotated[Container, Depends(_named)]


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


@router.post(
    "/{container_id}/files",
    openapi_extra={"requestBody": {"required": True, "content": _FILE_BODY}},
)
async def create_container_file(
    request: Request, caller: Caller, config: Configured, container: Named
) -> Response:
    """Save an upload or a stored file in the working directory, under its own name."""
    if not is_form(request):
        file = await find_file(caller, await _file_id_in(request))
        return await _add(request, container, workspace_name(file.path, "file_id"), file)
    upload = await form_upload(request, config.max_file_bytes)
    path = workspace_name(upload.name, "file")
    async with temporary_file(caller, upload.chunks) as file:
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
