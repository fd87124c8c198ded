"""Reads a job back as a submission, with the fields that were asked for."""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import ValidationError

from sandpool import AsyncClient, AsyncHandle, File, JobInfo, NotFound, judge0
from sandpool.formatting import MIB, size_text
from sandpool.http.compat.judge0.fields import METADATA_KEY, MULTI_FILE, Options, SubmissionMetadata
from sandpool.http.compat.judge0.protocol import bad_request
from sandpool.http.dialect import Caller
from sandpool.http.json_stream import WINDOW, Base64Bytes, Output, Text, utf8_lengths

_CONTENT = ("source_code", "stdin", "expected_output")
ALL_FIELDS = (
    *(*judge0.RESULT_FIELDS, *Options.model_fields, *_CONTENT),
    *("language", "callback_url", "created_at", "finished_at"),
)
_MAX_REPLY_BYTES = 128 * MIB


class Serializer:
    """Renders submissions with the fields and encoding that one request asked for."""

    def __init__(self, caller: AsyncClient, fields: str, encoded: bool) -> None:
        self._caller = caller
        self.encoded = encoded
        asked = [name for part in fields.split(",") if (name := part.strip())]
        if unknown := [name[:80] for name in asked if name not in (*ALL_FIELDS, "*")]:
            raise bad_request(f"invalid fields: [{', '.join(unknown[:20])}]")
        self._fields = ALL_FIELDS if "*" in asked else asked or judge0.DEFAULT_FIELDS

    async def one(self, token: str) -> dict[str, Any]:
        """Raises `NotFound` also for a job that is not a Judge0 submission."""
        data, _ = await self._serialize(token)
        return data

    async def many(self, tokens: Iterable[str]) -> list[dict[str, Any] | None]:
        """In order, with None for an unknown one."""
        found, size = [], 0
        for token in tokens:
            data = None
            with suppress(NotFound):
                data, length = await self._serialize(token)
                size += length
            if size > _MAX_REPLY_BYTES:
                raise bad_request(
                    f"the reply would be over {size_text(_MAX_REPLY_BYTES)}; ask for fewer "
                    "submissions or fields"
                )
            found.append(data)
        return found

    async def _serialize(self, token: str) -> tuple[dict[str, Any], int]:
        """The fields, and how many characters their strings have."""
        handle = self._caller.job(token)
        info = await handle.info()
        if (stored := metadata_of(info)) is None:
            raise NotFound(f"Job {token} is no submission; get it from /v1/jobs.")
        known = _job_fields(info, stored)
        if info.finished_at:
            result = await handle.result(0)
            known |= await asyncio.to_thread(judge0.finished, result)
        if any(name in self._fields for name in _CONTENT):
            known |= await _content(handle, stored)
        data, size = {name: known[name] for name in self._fields}, 0
        for name, value in data.items():
            if isinstance(value, bytes):
                data[name] = Base64Bytes(value) if self.encoded else Text(Output(value))
                size += 4 * math.ceil(len(value) / 3) if self.encoded else await _length(value)
            elif isinstance(value, str):
                size += len(value)
        return data, size


Flag = Annotated[str, Query(description="On only if it is `true`.", examples=["true"])]


async def _serializer(
    caller: Caller,
    base64_encoded: Flag = "false",
    fields: Annotated[str, Query(description="Names with commas between, or `*`.")] = "",
) -> Serializer:
    return Serializer(caller, fields, base64_encoded == "true")


RequestSerializer = Annotated[Serializer, Depends(_serializer)]


def metadata_of(info: JobInfo) -> SubmissionMetadata | None:
    """The job's Judge0 metadata, validated since the native API can write any."""
    try:
        return SubmissionMetadata.model_validate(info.metadata.get(METADATA_KEY))
    except ValidationError:
        return None


def _job_fields(info: JobInfo, stored: SubmissionMetadata) -> dict[str, Any]:
    return {
        **judge0.unfinished(info.id, judge0.PROCESSING if info.started_at else judge0.IN_QUEUE),
        **stored.model_dump(),
        # Judge0 gives every time as text.
        **{name: str(value) for name, value in stored if isinstance(value, float)},
        "language": {"id": stored.language_id, "name": stored.language_name},
        "callback_url": info.webhook.url if info.webhook else None,
        "created_at": _timestamp(info.submitted_at),
        "finished_at": _timestamp(info.finished_at) if info.finished_at else None,
    }


async def _content(handle: AsyncHandle, stored: SubmissionMetadata) -> dict[str, object]:
    job = await handle.job()
    stdin, expected = (job.cases[0].stdin, job.cases[0].expected) if job.cases else (None, None)
    return {
        "source_code": None if stored.language_id == MULTI_FILE else job.code.encode(),
        "stdin": await _loaded(stdin) or None,
        "expected_output": await _loaded(expected),
    }


async def _loaded(content: object) -> object:
    return await asyncio.to_thread(content.read) if isinstance(content, File) else content


async def _length(text: bytes) -> int:
    """In characters. Refuses text that is not UTF-8."""

    def count() -> int:
        return sum(utf8_lengths(text))

    try:
        return await asyncio.to_thread(count) if len(text) > WINDOW else count()
    except UnicodeDecodeError:
        raise bad_request(
            "some attributes for this submission cannot be converted to UTF-8, use "
            "base64_encoded=true query parameter"
        ) from None


def _timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
