"""Presents one job as an Assistants run, with its thread and answer."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Self
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from sandpool import AsyncHandle, File, JobInfo, NotFound, Result
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.protocol import Json, unknown
from sandpool.http.compat.openai.results import (
    image_type,
    line_break,
    outcome_of,
    produced,
    status_note,
)
from sandpool.http.compat.openai.workspace import ROOT
from sandpool.http.json_stream import Text

_STATUSES = {
    "queued": "queued",
    "running": "in_progress",
    "ok": "completed",
    "error": "completed",
    "compile_error": "completed",
    "cancelled": "cancelled",
}


class RunMetadata(BaseModel):
    """The part of a run that is kept in its job's metadata."""

    assistant_id: str
    model: str
    metadata: dict[str, str]


@dataclass(frozen=True)
class ThreadRun:
    """A snapshot of a run."""

    handle: AsyncHandle
    info: JobInfo
    label: RunMetadata

    @classmethod
    async def read(cls, handle: AsyncHandle) -> Self:
        try:
            info = await handle.info()
            return cls(handle, info, RunMetadata.model_validate(info.metadata.get("openai")))
        except (NotFound, ValidationError):
            raise unknown("run", ids.of_job("run", handle.id)) from None

    @property
    def status(self) -> str:
        return _STATUSES.get(self.info.status, "failed")

    def id_of(self, kind: str) -> str:
        return ids.of_job(kind, self.info.id)

    @property
    def parents(self) -> Json:
        """The ids that every step and message carries."""
        return {
            "thread_id": self.id_of("thread"),
            "run_id": self.id_of("run"),
            "assistant_id": self.label.assistant_id,
        }

    def json(self, status: str | None = None) -> Json:
        info, status = self.info, status or self.status
        ended = status in ("completed", "failed", "cancelled")
        # A limit is `invalid_prompt`, since OpenAI's other codes would invite a retry.
        code = "server_error" if info.status == "failed" else "invalid_prompt"
        return {
            "id": self.id_of("run"),
            "object": "thread.run",
            "thread_id": self.id_of("thread"),
            **self.label.model_dump(),
            "status": status,
            "created_at": seconds(info.submitted_at),
            "started_at": None if status == "queued" else seconds(info.started_at),
            **({f"{status}_at": seconds(info.finished_at)} if ended else {}),
            "last_error": {"code": code, "message": info.message} if status == "failed" else None,
            "instructions": "",
            "tools": [{"type": "code_interpreter"}],
            "parallel_tool_calls": False,
            "usage": None,
        }

    def image_ids(self, result: Result) -> list[str]:
        return [self._file_id(file) for file in produced(result) if image_type(file)]

    async def message(self, result: Result) -> Json | None:
        """The answer: stdout, stderr, and a link to each file. Our own failure gives none."""
        outcome = outcome_of(result)
        if outcome == "failed" or not self.info.started_at:
            return None
        text = await asyncio.to_thread(self._text, result)
        images = [
            {"type": "image_file", "image_file": {"file_id": id}} for id in self.image_ids(result)
        ]
        ended_at = seconds(self.info.finished_at)
        reason = "run_cancelled" if outcome == "cancelled" else "run_failed"
        end_fields: Json = {"status": "completed", "completed_at": ended_at}
        if outcome != "completed":
            details = {"incomplete_at": ended_at, "incomplete_details": {"reason": reason}}
            end_fields = {"status": "incomplete", **details}
        return {
            "id": self.id_of("msg"),
            "object": "thread.message",
            **self.parents,
            "created_at": ended_at,
            "role": "assistant",
            "content": [{"type": "text", "text": text}, *images],
            "attachments": [
                {"file_id": self._file_id(file), "tools": [{"type": "code_interpreter"}]}
                for file in produced(result)
            ],
            "metadata": {},
            **end_fields,
        }

    def _text(self, result: Result) -> Json:
        """An annotation needs text of its own, since clients replace that text with their link."""
        value = Text.stdout_of(result)
        if stderr := Text.stderr_of(result):
            value = value + line_break(value) + stderr
        value += status_note(result, value)
        if not result.files:
            return {"value": value, "annotations": []}
        value += line_break(value)
        length, lines, annotations = value.count_characters(), [], []
        for file in produced(result):
            label, link = f"[{file.path}](", f"sandbox:{ROOT}/{quote(file.path)}"
            start = length + len(label)
            span = {"text": link, "start_index": start, "end_index": start + len(link)}
            cited = {"file_id": self._file_id(file)}
            annotations.append({"type": "file_path", "file_path": cited, **span})
            lines.append(f"{label}{link})\n")
            length += len(lines[-1])
        return {"value": value + Text(*lines), "annotations": annotations}

    def _file_id(self, file: File) -> str:
        return ids.file_id(file.id, self.info.finished_at or self.info.submitted_at)


def seconds(time: datetime | None) -> int | None:
    return int(time.timestamp()) if time else None
