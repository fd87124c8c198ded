"""Results and events as JSON."""

import base64
from typing import Any

from pydantic import BaseModel, Field

from sandpool import CaseResult, Event, Result
from sandpool.http.problems import Problem
from sandpool.http.sse import frame

_EXACT = "The exact bytes, where they are not UTF-8 and the text therefore differs."


class _ExactOutput(BaseModel):
    stdout_base64: str | None = Field(default=None, description=_EXACT)
    stderr_base64: str | None = Field(default=None, description=_EXACT)


class CaseReply(_ExactOutput, CaseResult):
    """One case's result."""


class ResultReply(_ExactOutput, Result):
    """A final result. Download each of its `files` from `/v1/files/{id}`."""

    cases: list[CaseReply] = Field(default_factory=list)  # type: ignore[assignment]


def result_json(run: Result | CaseResult) -> dict[str, Any]:
    described = run.model_dump(mode="json", exclude={"cases"})
    described["stdout_base64"] = _exact(run.stdout, run.stdout_bytes)
    described["stderr_base64"] = _exact(run.stderr, run.stderr_bytes)
    if isinstance(run, Result):
        described["cases"] = [result_json(case) for case in run.cases]
    return described


def event_frame(event: Event) -> str:
    data: dict[str, Any] = {"type": event.type, "attempt": event.attempt}
    if event.type == "output":
        data |= {"stream": event.stream, "text": event.text}
    elif event.type == "queued":
        data["message"] = event.message
    elif event.case:
        data["case"] = result_json(event.case)
    elif event.result:
        data["result"] = result_json(event.result)
    return frame(event.type, data, event.id)


def error_frame(problem: Problem) -> str:
    return frame("error", {"detail": problem.detail, "code": problem.code})


def _exact(text: str, data: bytes) -> str | None:
    return None if text.encode() == data else base64.b64encode(data).decode()
