"""Server-sent events, on sse-starlette."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from fastapi import Request
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import AppStatus
from starlette.types import Message, Receive, Scope, Send

from sandpool import Event, Result
from sandpool.formatting import MIB
from sandpool.http.disconnect import interruptible
from sandpool.http.errors import ApiError, as_api_error
from sandpool.http.json_stream import json_pieces, paced_chunks

_PING = ServerSentEvent(comment="waiting", sep="\n")
_MAX_UNREAD_BYTES = 8 * MIB
"""Of a call's output. More than a worker sends live, so only a finished call is held back."""

AppStatus.enable_automatic_graceful_drain = False  # On SIGTERM, streams get the grace period.

Pieces = Iterator[str]
"""The text of whole events, generated as it is sent."""


def sse(name: str, data: object, id: str | None = None) -> Pieces:
    """One event with JSON data. `ServerSentEvent` would hold all of a large one in memory."""
    yield (f"id: {id}\n" if id else "") + f"event: {name}\ndata: "
    yield from json_pieces(data)
    yield "\n\n"


class EventStream(EventSourceResponse):
    """A stream of events, with keep-alives. If `events` raises, `on_error` gives the last event."""

    ping_s = 5

    def __init__(
        self,
        events: AsyncGenerator[Pieces, None],
        on_error: Callable[[ApiError], Pieces],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._mid_event = False
        super().__init__(
            self._chunks(events, on_error),
            headers={"Cache-Control": "no-cache", **(headers or {})},
            media_type=self.media_type or "text/event-stream",
            ping=self.ping_s,
            ping_message_factory=lambda: _PING,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unless_stray_ping(message: Message) -> None:
            # The library does not know that an event can span chunks.
            if not (self._mid_event and message.get("body") == _PING.encode()):
                await send(message)

        self._request = Request(scope)
        # `interruptible` notices a disconnect instead of the library, whose anyio cancellation
        # would also cancel the generator's clean-up, such as cancelling a job.
        await super().__call__(scope, asyncio.Future, send_unless_stray_ping)

    async def _chunks(
        self, events: AsyncGenerator[Pieces, None], on_error: Callable[[ApiError], Pieces]
    ) -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            error = None
            while error is None:
                try:
                    async with interruptible(self._request):
                        pieces = await anext(events)
                except StopAsyncIteration:
                    return
                except Exception as raised:
                    error = as_api_error(raised)
                    pieces = iter(()) if error.code == "caller_left" else on_error(error)
                self._mid_event = True
                async for chunk in paced_chunks(pieces):
                    yield chunk
                self._mid_event = False
                await asyncio.sleep(0)  # `events` may have a backlog, and never suspend.


class DeferredJson(EventStream):
    """A response that sends its headers at once, and its JSON when the work is done."""

    media_type = "application/json"
    ping_s = 0  # Any byte would restart the caller's read timeout.


async def call_events(
    call: Callable[..., Coroutine[Any, Any, Result]],
) -> AsyncGenerator[Event, None]:
    """Run a session call, and yield its `output` events and then `finished`."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    unread_bytes, was_read = 0, asyncio.Event()

    async def put(event: Event) -> None:
        nonlocal unread_bytes
        events.put_nowait(event)
        unread_bytes += len(event.data)
        while unread_bytes > _MAX_UNREAD_BYTES:
            was_read.clear()
            await was_read.wait()

    task = asyncio.create_task(call(on_output=put))
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            unread_bytes -= len(event.data)
            was_read.set()
            yield event
        yield Event(type="finished", attempt=1, result=task.result())
    finally:
        task.cancel()
