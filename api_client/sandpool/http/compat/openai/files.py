"""Routes of /openai/v1/files. Each file is a stored file, whose name encodes its `purpose`."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from pydantic import Field, ValidationError

from sandpool import AsyncClient, File, StoredFile
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.protocol import BadParam, Json, Paging, new_router
from sandpool.http.compat.openai.schemas import Params
from sandpool.http.dialect import Caller, Configured
from sandpool.http.openapi import DOWNLOAD, FORM_BODY, takes
from sandpool.http.responses import download, reply
from sandpool.http.uploads import form_upload, temporary_file
from sandpool.models.paths import clean_path

PURPOSES = ("assistants", "user_data", "vision")
"""The others ask for work that needs a language model."""
_WITH_PURPOSE = re.compile(f"openai:({'|'.join(PURPOSES)})/(.*)", re.DOTALL)


async def find_file(caller: AsyncClient, file_id: str) -> File:
    return await caller.file(ids.native_file_id(file_id))


async def input_files(caller: AsyncClient, file_ids: Iterable[str], param: str) -> dict[str, File]:
    """Look up files by id, keyed by their names in a workspace."""
    files: dict[str, File] = {}
    for file_id in dict.fromkeys(file_ids):
        file = await find_file(caller, file_id)
        name = workspace_name(file.path, param)
        if files.setdefault(name, file).sha256 != file.sha256:
            raise BadParam(param, f"Two files are called {name!r}; upload one under another name")
    return files


def workspace_name(filename: str, param: str) -> str:
    """The file's name in a workspace, without any folders that the client sent."""
    try:
        return clean_path(re.split(r"[/\\]", filename)[-1])
    except ValueError as error:
        raise BadParam(param, f"The file cannot go in a workspace, since {error}") from None


def file_json(file: File, given_id: str = "") -> Json:
    """OpenAI's file object. A file that a run produced takes its time from `given_id`."""
    named = _WITH_PURPOSE.fullmatch(file.path)
    described = {
        "id": given_id,
        "object": "file",
        "bytes": file.size_bytes,
        "created_at": ids.file_time(given_id) or 0,
        "filename": file.path,
        "purpose": "assistants_output",
        "status": "processed",
    }
    if not isinstance(file, StoredFile):
        return described
    return described | {
        "id": ids.file_id(file.id, file.created_at),
        "created_at": int(file.created_at.timestamp()),
        "expires_at": int(file.expires_at.timestamp()),
        "filename": named[2] if named else file.path,
        "purpose": named[1] if named else "user_data",
    }


router = new_router("/files")

_MAX_LISTED = 10_000
_LONGEST_NAME = 1000


class FilePaging(Paging):
    limit: int = Field(default=_MAX_LISTED, ge=1, le=_MAX_LISTED)
    purpose: str | None = None


class _Options(Params):
    purpose: str = "user_data"
    anchor: Literal["created_at"] = Field(default="created_at", alias="expires_after[anchor]")
    ttl_s: int | None = Field(default=None, alias="expires_after[seconds]", ge=1, le=30 * 86400)


@router.post("", openapi_extra=takes(FORM_BODY))
async def create_openai_file(request: Request, caller: Caller, config: Configured) -> Response:
    """Store a file, for `file_ids`. The form may also hold `purpose` and `expires_after`."""
    upload = await form_upload(request, config.max_file_bytes)
    if len(upload.name) > _LONGEST_NAME:
        raise BadParam("file", f"Its name is over {_LONGEST_NAME} characters; shorten it")
    async with temporary_file(caller, upload.chunks()) as content:
        options = _options(await upload.fields())
        name = f"openai:{options.purpose}/{upload.name}"
        file = await caller.upload(content, name, ttl_s=options.ttl_s or config.settings.file_ttl_s)
    return reply(file_json(file))


@router.get("")
async def list_openai_files(caller: Caller, paging: Annotated[FilePaging, Query()]) -> Response:
    """The latest 10,000 stored files."""
    files = map(file_json, await caller.files(limit=_MAX_LISTED))
    return paging.by_id([it for it in files if paging.purpose in (None, it["purpose"])], ids.FILE)


@router.get("/{file_id}")
async def get_openai_file(caller: Caller, file_id: str) -> Response:
    """A stored file, or one that a run produced."""
    return reply(file_json(await find_file(caller, file_id), file_id))


@router.get("/{file_id}/content", response_class=Response, responses=DOWNLOAD)
async def download_openai_file(caller: Caller, file_id: str) -> Response:
    """Its bytes."""
    return await download(await find_file(caller, file_id))


@router.delete("/{file_id}")
async def delete_openai_file(caller: Caller, file_id: str) -> Response:
    """Delete a stored file. Containers that have been given it keep their copy."""
    await caller.delete_file(ids.native_file_id(file_id))
    return reply({"id": file_id, "object": "file", "deleted": True})


def _options(fields: dict[str, str]) -> _Options:
    try:
        options = _Options.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadParam(str(first["loc"][0])[:80], first["msg"]) from None
    if options.purpose not in PURPOSES:
        raise BadParam("purpose", f"Files here are input for code; give {' or '.join(PURPOSES)}")
    return options
