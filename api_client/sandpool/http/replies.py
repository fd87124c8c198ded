"""JSON replies."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from itertools import chain

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from sandpool.formatting import MIB
from sandpool.http.encoding import in_chunks, json_pieces

_MOST_BUFFERED_BYTES = MIB


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """`value` is anything that `json_pieces` takes."""
    return _JsonReply(value, status, headers)


class _JsonReply(Response):
    """Sends a small reply whole, with its length, and a large one as fast as it is read."""

    media_type = "application/json"

    def __init__(self, value: object, status: int, headers: Mapping[str, str] | None) -> None:
        self._value = value
        self.status_code, self.background = status, None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chunks, start = in_chunks(json_pieces(self._value)), bytearray()
        async for chunk in _taking_turns(chunks):
            start += chunk
            if len(start) > _MOST_BUFFERED_BYTES:
                body = _taking_turns(chain([bytes(start)], chunks))
                stream = StreamingResponse(body, self.status_code, self.headers)
                await stream(scope, Request(scope).state.body.disconnected, send)
                return
        await Response(bytes(start), self.status_code, self.headers)(scope, receive, send)


async def _taking_turns(chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Lets other requests run between chunks. Sending to a fast reader never waits by itself."""
    for index, chunk in enumerate(chunks):
        if index:
            await asyncio.sleep(0)
        yield chunk
