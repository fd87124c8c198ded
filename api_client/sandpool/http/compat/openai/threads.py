"""OpenAI's Assistants API at /openai/v1/threads, where a thread and its run are one job."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Annotated, Self
from urllib.parse import quote

from fastapi import Depends, Query, Response
from pydantic import BaseModel, ValidationError

from sandpool import AsyncHandle, File, Job, JobInfo, NotFound, RedisUnavailable, Result
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.files import input_files
from sandpool.http.compat.openai.protocol import (
    NO_RETRY,
    Json,
    Paging,
    error_body,
    new_router,
    unknown,
)
from sandpool.http.compat.openai.results import (
    image_type,
    line_break,
    outcome_of,
    produced,
    status_note,
)
from sandpool.http.compat.openai.schemas import ThreadRunRequest
from sandpool.http.compat.openai.workspace import ROOT
from sandpool.http.dialect import Caller, Configured
from sandpool.http.errors import ApiError, as_api_error
from sandpool.http.json_stream import Text, Transcript
from sandpool.http.native.inputs import IdempotencyKey
from sandpool.http.openapi import EVENTS
from sandpool.http.responses import reply
from sandpool.http.sse import EventStream, Pieces, sse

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
            "created_at": _seconds(info.submitted_at),
            "started_at": None if status == "queued" else _seconds(info.started_at),
            **({f"{status}_at": _seconds(info.finished_at)} if ended else {}),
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
        ended_at = _seconds(self.info.finished_at)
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


def _seconds(time: datetime | None) -> int | None:
    return int(time.timestamp()) if time else None


_DONE = "event: done\ndata: [DONE]\n\n"


async def _run_events(
    run: ThreadRun, code: str, thread_metadata: Json
) -> AsyncGenerator[Pieces, None]:
    thread = {"id": run.id_of("thread"), "object": "thread", "metadata": thread_metadata}
    yield sse("thread.created", thread | {"created_at": _seconds(run.info.submitted_at)})
    yield sse("thread.run.created", run.json("queued"))
    yield sse("thread.run.queued", run.json("queued"))
    step = None
    async for event in run.handle.events():
        if event.type == "started":
            if step:  # Output cannot be taken back, so each attempt is a step of its own.
                yield step.end("failed", "Its worker failed, so the code is run again.")
            else:
                run = await ThreadRun.read(run.handle)
                yield sse("thread.run.in_progress", run.json("in_progress"))
            step = _ToolStep(run, event.attempt, code)
            yield step.begin()
        elif step and event.text:
            yield step.log(event.text, event.data)
        elif event.result:
            run = await ThreadRun.read(run.handle)
            for pieces in _final_events(run, step, event.result, await run.message(event.result)):
                yield pieces


def _error_sse(failure: ApiError) -> Pieces:
    """Report that the stream failed. The job itself may still succeed."""
    error = error_body(failure)
    error.message += " The run goes on; retrieve it by its id."
    return sse("error", {"error": error})


class _RunStep:
    def __init__(self, run: ThreadRun, suffix: str, details: Json) -> None:
        self._json = {
            "id": run.id_of("step") + suffix,
            "object": "thread.run.step",
            **run.parents,
            "created_at": int(time.time()),
            "type": details["type"],
            "status": "in_progress",
            "step_details": details,
        }

    def begin(self) -> Pieces:
        names = ("thread.run.step.created", "thread.run.step.in_progress")
        return chain(*(sse(name, self._json) for name in names))

    def end(self, status: str, our_fault: str = "") -> Pieces:
        error = {"code": "server_error", "message": our_fault} if our_fault else None
        end_fields = {"status": status, f"{status}_at": int(time.time()), "last_error": error}
        return sse(f"thread.run.step.{status}", self._json | end_fields)


class _ToolStep(_RunStep):
    def __init__(self, run: ThreadRun, attempt: int, code: str) -> None:
        super().__init__(run, f"a{attempt}", {"type": "tool_calls", "tool_calls": []})
        self._call_id = f"{run.id_of('call')}a{attempt}"
        self._code = code
        self.logs = Transcript()
        self._images: list[Json] = []

    def begin(self) -> Pieces:
        # The SDK shows a call's first delta to `on_tool_call_created` alone, so that one is empty.
        opening = self._delta({"input": "", "outputs": []}, id=self._call_id)
        return chain(super().begin(), opening, self._delta({"input": self._code}))

    def log(self, text: str, data: bytes = b"") -> Pieces:
        self.logs.add(text, data)
        return self._delta({"outputs": [{"index": 0, "type": "logs", "logs": text}]})

    def image(self, file_id: str) -> Pieces:
        index = bool(self.logs.length) + len(self._images)
        self._images.append({"type": "image", "image": {"file_id": file_id}})
        return self._delta({"outputs": [{"index": index, **self._images[-1]}]})

    def end(self, status: str, our_fault: str = "") -> Pieces:
        logs = [{"type": "logs", "logs": self.logs.text}] if self.logs.length else []
        done = {"input": self._code, "outputs": logs + self._images}
        call = {"id": self._call_id, "type": "code_interpreter", "code_interpreter": done}
        self._json = self._json | {"step_details": {"type": "tool_calls", "tool_calls": [call]}}
        return super().end(status, our_fault)

    def _delta(self, more: Json, **fields: str) -> Pieces:
        call = {"index": 0, "type": "code_interpreter", "code_interpreter": more, **fields}
        delta = {"step_details": {"type": "tool_calls", "tool_calls": [call]}}
        name = "thread.run.step.delta"
        return sse(name, {"id": self._json["id"], "object": name, "delta": delta})


def _final_events(
    run: ThreadRun, step: _ToolStep | None, result: Result, message: Json | None
) -> Iterator[Pieces]:
    if step:
        if note := status_note(result, step.logs.text):
            yield step.log(note)
        yield from map(step.image, run.image_ids(result))
        yield step.end(run.status, result.message if outcome_of(result) == "failed" else "")
    if message:
        yield from _answer(run, message)
    yield sse(f"thread.run.{run.status}", run.json())
    yield iter([_DONE])


def _answer(run: ThreadRun, message: Json) -> Iterator[Pieces]:
    created = {"type": "message_creation", "message_creation": {"message_id": message["id"]}}
    step = _RunStep(run, "m", created)
    yield step.begin()
    unknown_yet = dict.fromkeys(("completed_at", "incomplete_at", "incomplete_details"))
    empty = message | unknown_yet | {"status": "in_progress", "content": [], "attachments": []}
    yield sse("thread.message.created", empty)
    yield sse("thread.message.in_progress", empty)
    text, *images = message["content"]
    annotations = _indexed(text["text"]["annotations"])
    for part in _indexed([text | {"text": text["text"] | {"annotations": annotations}}, *images]):
        name = "thread.message.delta"
        yield sse(name, {"id": message["id"], "object": name, "delta": {"content": [part]}})
    yield sse(f"thread.message.{message['status']}", message)
    yield step.end("completed")


def _indexed(entries: list[Json]) -> list[Json]:
    return [{"index": index, **entry} for index, entry in enumerate(entries)]


router = new_router("/threads")

_POLL = {"openai-poll-after-ms": "100"}
"""The SDK's polling helpers otherwise wait a second between looks."""


class MessagePaging(Paging):
    run_id: str | None = None
    before: str | None = None


async def _thread(caller: Caller, thread_id: str) -> ThreadRun:
    return await ThreadRun.read(caller.job(ids.uuid_in("thread", thread_id)))


OfThread = Annotated[ThreadRun, Depends(_thread)]


async def _run(run: OfThread, run_id: str) -> ThreadRun:
    if run_id != run.id_of("run"):
        raise unknown("run", run_id)
    return run


Named = Annotated[ThreadRun, Depends(_run)]


@router.post("/runs", responses=EVENTS)
async def create_thread_and_run(
    caller: Caller,
    config: Configured,
    body: ThreadRunRequest,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Run the thread's messages as Python, in a job. There is no language model."""
    label = RunMetadata(assistant_id=body.assistant_id, model=body.model, metadata=body.metadata)
    job = Job(
        code=body.code,
        runtime=config.openai.runtime,
        echo_last=True,
        files={**await input_files(caller, body.file_ids, "file_ids")},
        metadata={"openai": label.model_dump()},
        idempotency_key=idempotency_key,
    )
    try:
        run = await ThreadRun.read(await caller.submit(job))
    except RedisUnavailable as error:  # The job may be queued all the same.
        problem = as_api_error(error)
        raise ApiError(503, problem.code, problem.detail, headers=NO_RETRY) from None
    if body.stream:
        return EventStream(_run_events(run, job.code, body.thread.metadata), _error_sse, NO_RETRY)
    return reply(run.json(), headers=NO_RETRY)


@router.get("/{thread_id}/runs/{run_id}")
async def get_run(run: Named) -> Response:
    """Where the run stands."""
    return reply(run.json(), headers=_POLL)


@router.post("/{thread_id}/runs/{run_id}/cancel")
async def cancel_run(run: Named) -> Response:
    """Stop the run. Its stream, on any server, ends with `thread.run.cancelled`."""
    stopping = await run.handle.cancel()
    run = await ThreadRun.read(run.handle)
    if not stopping and run.status != "cancelled":
        why = f"Cannot cancel run with status '{run.status}'; it has ended."
        raise ApiError(400, "invalid", why)
    return reply(run.json(None if run.info.finished_at else "cancelling"))


@router.get("/{thread_id}/messages")
async def list_messages(run: OfThread, paging: Annotated[MessagePaging, Query()]) -> Response:
    """The run's answer, once it has ended."""
    wanted = paging.run_id in (None, run.id_of("run")) and paging.before != run.id_of("msg")
    message = None
    if wanted and run.info.finished_at:
        message = await run.message(await run.handle.result(0))
    return paging.by_position([message] if message else [])
