"""A job's events, as those of an Assistants run."""

import time
from collections.abc import AsyncGenerator, Iterator
from itertools import chain

from sandpool import Result
from sandpool.http.compat.openai.protocol import Json, error_body
from sandpool.http.compat.openai.results import outcome_of, status_note
from sandpool.http.compat.openai.run import ThreadRun, seconds
from sandpool.http.errors import ApiError
from sandpool.http.json_stream import Transcript
from sandpool.http.sse import Pieces, sse

_DONE = "event: done\ndata: [DONE]\n\n"


async def run_events(
    run: ThreadRun, code: str, thread_metadata: Json
) -> AsyncGenerator[Pieces, None]:
    thread = {"id": run.id_of("thread"), "object": "thread", "metadata": thread_metadata}
    yield sse("thread.created", thread | {"created_at": seconds(run.info.submitted_at)})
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


def error_sse(failure: ApiError) -> Pieces:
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
