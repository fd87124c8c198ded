"""Maps OpenAI's files to stored files, whose names encode the `purpose`."""

import re
from collections.abc import Iterable

from sandpool import AsyncClient, File, StoredFile
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.protocol import BadParam, Json
from sandpool.models.paths import clean_path

PURPOSES = ("assistants", "user_data", "vision")
"""The others ask for work that needs a language model."""
_WITH_PURPOSE = re.compile(f"openai:({'|'.join(PURPOSES)})/(.*)", re.DOTALL)


def stored_name(purpose: str, filename: str) -> str:
    return f"openai:{purpose}/{filename}"


async def find_file(caller: AsyncClient, file_id: str) -> File:
    return await caller.file(ids.native_file_id(file_id))


async def inputs(caller: AsyncClient, file_ids: Iterable[str], param: str) -> dict[str, File]:
    """Each file, by the name that it takes in a workspace."""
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
