"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from sandpool import Event, Result
from sandpool.formatting import MIB
from sandpool.http.disconnect import while_wanted
from sandpool.http.encoding import in_chunks, json_pieces
from sandpool.http.errors import Problem, as_problem

_KEEP_ALIVE_S = 5
_MOST_UNREAD_BYTES = 8 * MIB
"""Of a call's output. More than a worker sends live, so only a call that has ended waits."""

Frames = Iterator[str]
"""The text of whole events, in pieces that are made as they are sent."""


def frame(name: str, data: object, id: str | None = None) -> Frames:
    """One event, with `data` as JSON."""
    yield (f"id: {id}\n" if id else "") + f"event: {name}\ndata: "
    yield from json_pieces(data)
    yield "\n\n"


class EventStream(Response):
    """Sends frames as they come, with comments between so that no proxy takes it for idle.

    The generator is stopped when the caller leaves. If it raises, `on_error` gives the last frame.
    """

    media_type = "text/event-stream"
    comment = ": waiting\n\n"

    def __init__(
        self,
        frames: AsyncGenerator[Frames, None],
        on_error: Callable[[Problem], Frames],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._frames = frames
        self._on_error = on_error
        self.status_code, self.background = 200, None
        self.init_headers(
            {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **(headers or {})}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = _Writer(send)

        async def keep_alive() -> None:
            while self.comment:
                await asyncio.sleep(_KEEP_ALIVE_S)
                await writer.write(iter([self.comment]))

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        request, problem = Request(scope), None
        comments = asyncio.create_task(keep_alive())
        try:
            async with aclosing(self._frames), while_wanted(request):
                async for frames in self._frames:
                    await writer.write(frames)
        except Exception as error:
            problem = as_problem(error)
        finally:
            comments.cancel()
        if problem and problem.code == "caller_left":
            return
        if problem:
            await writer.write(self._on_error(problem))
        await send({"type": "http.response.body", "body": b""})


class _Writer:
    """Sends frames in chunks, and never lets one begin inside another."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._turn = asyncio.Lock()
        self._chunks: Iterator[bytes] = iter(())
        self._unsent: bytes | None = None

    async def write(self, frames: Frames) -> None:
        """If this is cancelled midway, the next call sends the remainder first."""
        async with self._turn:
            await self._flush()
            self._chunks = in_chunks(frames)
            self._unsent = next(self._chunks, None)
            await self._flush()

    async def _flush(self) -> None:
        while self._unsent is not None:
            await self._send(
                {"type": "http.response.body", "body": self._unsent, "more_body": True}
            )
            self._unsent = next(self._chunks, None)
            await asyncio.sleep(0)  # Sending to a fast reader never waits by itself.


class LateReply(EventStream):
    """Sends its headers at once, and then one piece of JSON when the work is done."""

    media_type = "application/json"
    comment = ""  # Any byte would start the caller's own timeout anew.


async def call_events(
    call: Callable[..., Coroutine[Any, Any, Result]],
) -> AsyncGenerator[Event, None]:
    """A session's call, such as `partial(session.run, code)`, as `output` events and `finished`."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    unread_bytes, was_read = 0, asyncio.Event()

    async def put(event: Event) -> None:
        nonlocal unread_bytes
        events.put_nowait(event)
        unread_bytes += len(event.data)
        while unread_bytes > _MOST_UNREAD_BYTES:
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
