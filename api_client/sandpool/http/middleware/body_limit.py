"""Limits the size of a request's body as it arrives."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from functools import partial

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from sandpool.formatting import size_text
from sandpool.http.errors import ApiError
from sandpool.threads import offload_if_large

MAX_JSON_VALUES = 500_000
"""A parsed value can take a hundred times the memory of its text."""
_STALL_S = 60


class LimitedBody:
    """A request body with size limits. It is read lazily, so a refusal costs no upload."""

    def __init__(
        self, receive: Receive, declared: str | None, max_bytes: int, owner: Hashable
    ) -> None:
        self._receive = receive
        self._declared_bytes = int(declared) if declared and declared.isdecimal() else 0
        self._max_bytes = max_bytes
        self._owner = owner
        self._ended = False

    async def receive(self) -> Message:
        """ASGI `receive`: the whole body as one message, within the server's limit."""
        if self._ended:
            return await self._receive()
        too_large = ApiError(
            413,
            "too_large",
            f"The body exceeds maximum size of {size_text(self._max_bytes)}; upload large input "
            "as a file, or have the operator raise SANDPOOL_MAX_BODY_MB.",
        )
        try:
            whole = b"".join([chunk async for chunk in self.chunks(self._max_bytes, too_large)])
        except ClientDisconnect:
            return {"type": "http.disconnect"}
        if await offload_if_large(whole, self._owner, partial(_has_too_many_values, whole)):
            raise ApiError(
                413, "too_large", f"The body has over {MAX_JSON_VALUES} JSON values; split it."
            )
        return {"type": "http.request", "body": whole, "more_body": False}

    async def chunks(self, max_bytes: int, too_large: ApiError) -> AsyncIterator[bytes]:
        """Stream the body of an upload, within the route's own limit."""
        if self._declared_bytes > max_bytes:
            raise too_large
        size_bytes = 0
        while not self._ended:
            message = await self._next_message()
            self._ended = not message.get("more_body")
            size_bytes += len(chunk := message.get("body", b""))
            if size_bytes > max_bytes:
                raise too_large
            yield chunk

    async def disconnected(self) -> Message:
        """Return once the caller has left. What remains of the body is dropped."""
        while (message := await self._receive())["type"] != "http.disconnect":
            pass
        return message

    async def _next_message(self) -> Message:
        try:
            async with asyncio.timeout(_STALL_S):
                message = await self._receive()
        except TimeoutError:
            raise ApiError(
                408, "stalled", f"No more of the body came for {_STALL_S} s; send it again."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message


def _has_too_many_values(text: bytes) -> bool:
    """Estimate without parsing, by counting separators outside strings."""
    if _separators(text) <= MAX_JSON_VALUES:
        return False
    most_quotes = 4 * MAX_JSON_VALUES
    parts = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes)
    # The parser also accepts UTF-16, where a quote's byte may be part of another character.
    if len(parts) > most_quotes or b"\0" in text:
        return True
    return _separators(b"".join(parts[::2])) > MAX_JSON_VALUES


def _separators(text: bytes) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))
