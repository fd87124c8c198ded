"""Results and events as JSON."""

from typing import Any

from pydantic import BaseModel, Field

from sandpool import CaseResult, Event, Result
from sandpool.http.errors import Problem
from sandpool.http.sse import Frames, frame
from sandpool.http.text import Base64, Text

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
    """For `reply` or `frame`, once: the cases are described as they are sent."""
    described = run.model_dump(mode="json", exclude={"cases"})
    described["stdout"], described["stderr"] = Text.stdout_of(run), Text.stderr_of(run)
    described["stdout_base64"] = Base64(run.stdout_bytes, null_if_utf8=True)
    described["stderr_base64"] = Base64(run.stderr_bytes, null_if_utf8=True)
    if isinstance(run, Result):
        described["cases"] = map(result_json, run.cases)
    return described


def event_frame(event: Event) -> Frames:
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


def error_frame(problem: Problem) -> Frames:
    return frame("error", {"detail": problem.detail, "code": problem.code})
