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
from sandpool.http.compat.judge0.fields import NOTE_KEY, Note, Options
from sandpool.http.compat.judge0.languages import MULTI_FILE
from sandpool.http.compat.judge0.protocol import bad_request
from sandpool.http.dialect import Caller
from sandpool.http.errors import Problem
from sandpool.http.text import WINDOW, Base64, Output, Text, utf8_lengths

_CONTENT = ("source_code", "stdin", "expected_output")
ALL_FIELDS = (
    *(*judge0.RESULT_FIELDS, *Options.model_fields, *_CONTENT),
    *("language", "callback_url", "created_at", "finished_at"),
)
_MOST_REPLY_BYTES = 128 * MIB


class NotText(Problem):
    def __init__(self) -> None:
        super().__init__(
            400,
            "bad_request",
            "some attributes for this submission cannot be converted to UTF-8, use "
            "base64_encoded=true query parameter",
        )


class View:
    """How one request wants its submissions shown."""

    def __init__(self, caller: AsyncClient, fields: str, encoded: bool) -> None:
        self._caller = caller
        self.encoded = encoded
        asked = [name for part in fields.split(",") if (name := part.strip())]
        if unknown := [name[:80] for name in asked if name not in (*ALL_FIELDS, "*")]:
            raise bad_request(f"invalid fields: [{', '.join(unknown[:20])}]")
        self._fields = ALL_FIELDS if "*" in asked else asked or judge0.DEFAULT_FIELDS

    async def one(self, token: str) -> dict[str, Any]:
        """Raises `NotFound` for any job that did not come through this API, too."""
        shown, _ = await self._shown(token)
        return shown

    async def many(self, tokens: Iterable[str]) -> list[dict[str, Any] | None]:
        """In order, with None for an unknown one."""
        found, size = [], 0
        for token in tokens:
            shown = None
            with suppress(NotFound):
                shown, length = await self._shown(token)
                size += length
            if size > _MOST_REPLY_BYTES:
                raise bad_request(
                    f"the reply would be over {size_text(_MOST_REPLY_BYTES)}; ask for fewer "
                    "submissions or fields"
                )
            found.append(shown)
        return found

    async def _shown(self, token: str) -> tuple[dict[str, Any], int]:
        """The fields, and how many characters their strings have."""
        handle = self._caller.job(token)
        info = await handle.info()
        if (note := note_of(info)) is None:
            raise NotFound(f"Job {token} is no submission; get it from /v1/jobs.")
        known = _described(info, note)
        if info.finished_at:
            result = await handle.result(0)
            known |= await asyncio.to_thread(judge0.finished, result)
        if any(name in self._fields for name in _CONTENT):
            known |= await _content(handle, note)
        shown, size = {name: known[name] for name in self._fields}, 0
        for name, value in shown.items():
            if isinstance(value, bytes):
                shown[name] = Base64(value) if self.encoded else Text(Output(value))
                size += 4 * math.ceil(len(value) / 3) if self.encoded else await _length(value)
            elif isinstance(value, str):
                size += len(value)
        return shown, size


Flag = Annotated[str, Query(description="On only if it is `true`.", examples=["true"])]


async def _view(
    caller: Caller,
    base64_encoded: Flag = "false",
    fields: Annotated[str, Query(description="Names with commas between, or `*`.")] = "",
) -> View:
    return View(caller, fields, base64_encoded == "true")


Viewed = Annotated[View, Depends(_view)]


def note_of(info: JobInfo) -> Note | None:
    """A key can write any metadata through the native API, so it is checked."""
    try:
        return Note.model_validate(info.metadata.get(NOTE_KEY))
    except ValidationError:
        return None


def _described(info: JobInfo, note: Note) -> dict[str, Any]:
    return {
        **judge0.unfinished(info.id, judge0.PROCESSING if info.started_at else judge0.IN_QUEUE),
        **note.model_dump(),
        # Judge0 gives every time as text.
        **{name: str(value) for name, value in note if isinstance(value, float)},
        "language": {"id": note.language_id, "name": note.language_name},
        "callback_url": info.webhook.url if info.webhook else None,
        "created_at": _timestamp(info.submitted_at),
        "finished_at": _timestamp(info.finished_at) if info.finished_at else None,
    }


async def _content(handle: AsyncHandle, note: Note) -> dict[str, object]:
    job = await handle.job()
    stdin, expected = (job.cases[0].stdin, job.cases[0].expected) if job.cases else (None, None)
    return {
        "source_code": None if note.language_id == MULTI_FILE else job.code.encode(),
        "stdin": await _loaded(stdin) or None,
        "expected_output": await _loaded(expected),
    }


async def _loaded(content: object) -> object:
    return await asyncio.to_thread(content.read) if isinstance(content, File) else content


async def _length(text: bytes) -> int:
    """In characters. Raises `NotText` unless it is UTF-8."""

    def count() -> int:
        return sum(utf8_lengths(text))

    try:
        return await asyncio.to_thread(count) if len(text) > WINDOW else count()
    except UnicodeDecodeError:
        raise NotText from None


def _timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
