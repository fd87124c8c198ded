"""Routes of /openai/v1/files."""

from typing import Annotated, Literal

from fastapi import Query, Request, Response
from pydantic import Field, ValidationError

from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.protocol import BadParam, Paging, new_router
from sandpool.http.compat.openai.schemas import Params
from sandpool.http.compat.openai.stored import PURPOSES, file_json, find_file, stored_name
from sandpool.http.dialect import Caller, Configured
from sandpool.http.openapi import DOWNLOAD, FORM_BODY
from sandpool.http.responses import download, reply
from sandpool.http.uploads import form_upload, temporary_file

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


@router.post("", openapi_extra={"requestBody": {"required": True, "content": FORM_BODY}})
async def create_openai_file(request: Request, caller: Caller, config: Configured) -> Response:
    """Store a file, for `file_ids`. The form may also hold `purpose` and `expires_after`."""
    upload = await form_upload(request, config.max_file_bytes)
    if len(upload.name) > _LONGEST_NAME:
        raise BadParam("file", f"Its name is over {_LONGEST_NAME} characters; shorten it")
    async with temporary_file(caller, upload.chunks) as content:
        options = _options(await upload.fields())
        name = stored_name(options.purpose, upload.name)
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
