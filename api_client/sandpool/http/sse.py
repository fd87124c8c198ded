"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import aclosing
from typing import Any

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from sandpool import Event, Result
from sandpool.http.problems import Problem, as_problem
from sandpool.http.replies import as_json
from sandpool.http.waiting import while_wanted

_KEEP_ALIVE_S = 5


def frame(name: str, data: object, id: str | None = None) -> str:
    """One event, with `data` as JSON."""
    return (f"id: {id}\n" if id else "") + f"event: {name}\ndata: {as_json(data)}\n\n"


class EventStream(Response):
    """Sends frames as they come, with comments between so that no proxy takes it for idle.

    The generator is stopped when the caller leaves. If it raises, `on_error` gives the last frame.
    """

    media_type = "text/event-stream"
    comment = ": waiting\n\n"

    def __init__(
        self,
        frames: AsyncGenerator[str, None],
        on_error: Callable[[Problem], str],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._frames = frames
        self._on_error = on_error
        self.status_code, self.background = 200, None
        self.init_headers(
            {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", **(headers or {})}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def keep_alive() -> None:
            while self.comment:
                await asyncio.sleep(_KEEP_ALIVE_S)
                await write(self.comment)

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        comments, last = asyncio.create_task(keep_alive()), ""
        try:
            async with aclosing(self._frames), while_wanted(Request(scope)):
                async for text in self._frames:
                    await write(text)
        except Exception as error:
            last = self._on_error(as_problem(error))
        finally:
            comments.cancel()
        await write(last, more=False)


class LateReply(EventStream):
    """Sends its headers at once, and then one piece of JSON when the work is done."""

    media_type = "application/json"
    comment = ""  # Any byte would start the caller's own timeout anew.


async def call_events(
    call: Callable[..., Coroutine[Any, Any, Result]],
) -> AsyncGenerator[Event, None]:
    """A session's call, such as `partial(session.run, code)`, as `output` events and `finished`."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()  # The call's output_bytes bounds it.
    task = asyncio.create_task(call(on_output=events.put_nowait))
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            yield event
        yield Event(type="finished", attempt=1, result=task.result())
    finally:
        task.cancel()
