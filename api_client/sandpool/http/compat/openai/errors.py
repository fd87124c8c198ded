"""Errors in OpenAI's form."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from sandpool.http.errors import FieldError, Problem
from sandpool.http.openapi import Responses
from sandpool.http.parsing import JsonRoute
from sandpool.http.replies import reply

PREFIX = "/openai/v1"
NO_RETRY = {"x-should-retry": "false"}
"""Without this the SDK sends a request again after a 409, a 5xx or a broken body."""

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_NO_ROUTE = (
    "sandpool has no such route. It serves files, containers, POST /responses and "
    "POST /threads/runs; see docs/openai.md."
)


class OpenAIError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIErrorReply(BaseModel):
    error: OpenAIError


class Refused(Problem):
    """A field that cannot be honoured."""

    def __init__(self, param: str, why: str) -> None:
        super().__init__(400, "invalid", f"{param}: {why}.")
        self.param = param


def new_router(path: str) -> APIRouter:
    error: dict[str, Any] = {"model": OpenAIErrorReply}
    responses: Responses = {"4XX": error, 503: error}
    return APIRouter(
        prefix=PREFIX + path, tags=["OpenAI"], responses=responses, route_class=JsonRoute
    )


def unknown(kind: str, given: str) -> Problem:
    return Problem(404, "not_found", f"There is no {kind} {given[:80]!r}; check the id.")


def render(problem: Problem) -> Response:
    status = 400 if problem.status_code == 422 else problem.status_code
    headers = {**(problem.headers or {}), **(NO_RETRY if status == 409 else {})}
    return reply({"error": described(problem)}, status, headers)


def described(problem: Problem) -> OpenAIError:
    if problem.fields:
        problem = _of_field(problem.fields[0])
    usual = "server_error" if problem.status_code >= 500 else "invalid_request_error"
    return OpenAIError(
        message=_NO_ROUTE if problem.unrouted else problem.detail,
        type=_TYPES.get(problem.status_code, usual),
        param=problem.param if isinstance(problem, Refused) else None,
        code=problem.code,
    )


def _of_field(field: FieldError) -> Refused:
    # A name in angle brackets is a union's tag, which the caller never wrote.
    parts = [part for part in field["loc"][1:] if not str(part).startswith("<")]
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    if field["type"] == "json_invalid":
        return Refused("body", "It is not JSON; check its syntax")
    unsupported = field["type"] == "extra_forbidden"
    why = "sandpool cannot honour this field; leave it out" if unsupported else field["msg"]
    return Refused(param.removeprefix(".") or "body", why)
