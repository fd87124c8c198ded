"""How Judge0's clients send keys and bodies, and how they expect errors."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Request, Response

from sandpool.formatting import KIB
from sandpool.http.dialect import authorization
from sandpool.http.errors import ApiError
from sandpool.http.openapi import Responses
from sandpool.http.parsing import json_of
from sandpool.http.responses import reply
from sandpool.threads import offload_if_large

PREFIX = "/judge0"
_MAX_FORM_FIELDS = 100
_WINDOW_BYTES = 64 * KIB

_Route = TypeVar("_Route", bound=Callable[..., Any])
_ERRORS: Responses = {
    "4XX": {"description": "`error` says why; a 422 has messages by field, and a 401 nothing."},
    503: {"description": "The queue is full, or Redis or the blob store is away."},
}


class BadSubmission(Exception):
    """An invalid submission. `fields` has the messages for each wrong field."""

    def __init__(self, fields: dict[str, list[str]]) -> None:
        super().__init__(fields)
        self.fields = fields


def refuse(field: str, message: str) -> BadSubmission:
    return BadSubmission({field: [message]})


def bad_request(message: str) -> ApiError:
    return ApiError(400, "bad_request", message)


class Router(APIRouter):
    def __init__(self) -> None:
        super().__init__(prefix=PREFIX, tags=["Judge0"], responses=_ERRORS)

    def on(self, method: str, path: str, **options: Any) -> Callable[[_Route], _Route]:
        """Add a route, also with a trailing slash, as Judge0's manual writes some paths."""

        def add(route: _Route) -> _Route:
            self.add_api_route(path, route, methods=[method], **options)
            self.add_api_route(f"{path}/", route, methods=[method], include_in_schema=False)
            return route

        return add


def key_of(request: Request) -> str | None:
    return (
        request.headers.get("x-auth-token")
        or request.query_params.get("X-Auth-Token")
        or request.headers.get("x-rapidapi-key")
        or authorization(request)
    )


def render(error: ApiError) -> Response:
    if error.status_code == 401:
        return Response(status_code=401, headers=error.headers)
    if error.code == "queue_full":
        return reply({"error": "queue is full"}, 503, error.headers)
    status = 400 if error.status_code == 422 else error.status_code
    return reply({"error": error.detail}, status, error.headers)


async def body_of(request: Request) -> dict[str, Any]:
    """A JSON object, or a form."""
    body, kind = await request.body(), request.headers.get("content-type", "").lower()
    found = None
    try:
        if "json" in kind:
            found = await json_of(request)
        elif "x-www-form-urlencoded" in kind and not body.lstrip().startswith(b"{"):
            found = await offload_if_large(body, request.state.caller, partial(_form, body))
    except (ValueError, RecursionError):
        pass
    if not isinstance(found, dict):
        raise bad_request(
            "cannot read the body; send a JSON object, with `Content-Type: application/json`"
        )
    return found


def _form(body: bytes) -> dict[str, str]:
    """Parse a form. `parse_qsl` would need twenty times a field's size in memory."""
    if body.count(b"&") >= _MAX_FORM_FIELDS:
        raise ValueError("too many fields")
    fields = (field.replace(b"+", b" ").partition(b"=") for field in body.split(b"&"))
    return {_unescaped(name): _unescaped(value) for name, _, value in fields if value}


def _unescaped(text: bytes) -> str:
    pieces, start = [], 0
    while start < len(text):
        end = text.find(b"%", start + _WINDOW_BYTES)
        end = len(text) if end < 0 else end
        pieces.append(unquote_to_bytes(text[start:end]))
        start = end
    return b"".join(pieces).decode()
