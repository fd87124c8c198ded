"""Parses and validates JSON bodies: small ones on the event loop, large ones off it."""

import json
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from sandpool.http.errors import as_api_error
from sandpool.threads import in_owners_thread, is_large

_Validate = Callable[[Any], tuple[Any, Any]]


class JsonRoute(APIRoute):
    """A route that parses and validates a large JSON body in a thread."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        validate = partial(self.body_field.validate, loc=("body",))

        async def handle_json(request: Request) -> Response:
            return await handle(_ValidatingRequest(request, validate))

        return handle_json


class _ValidatingRequest(Request):
    """Validates a large body in a thread. FastAPI then accepts the model as it is."""

    def __init__(self, request: Request, validate: _Validate) -> None:
        super().__init__(request.scope, request.receive)
        self._validate = validate

    async def json(self) -> Any:
        given = await json_of(self)
        if not is_large(given):
            return given
        model, errors = await in_owners_thread(self.state.caller, partial(self._validate, given))
        if errors:
            raise as_api_error(RequestValidationError(errors))
        return model


async def json_of(request: Request) -> Any:
    """The body, parsed. Raises what `json.loads` does."""
    text = await request.body()
    if not is_large(text):
        return json.loads(text)
    return await in_owners_thread(request.state.caller, partial(_parse_releasing_gil, text))


def _parse_releasing_gil(text: bytes) -> Any:
    """The C parser can release the GIL only inside Python hooks, so give it some."""
    return json.loads(
        text,
        object_hook=lambda fields: fields,
        parse_int=lambda digits: int(digits),
        parse_float=lambda digits: float(digits),
    )
