"""Ends a wait that nobody wants any longer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request

from sandpool.http.errors import Problem


class Abandoned(Problem):
    """The caller has left, or the server is stopping."""


class Waits:
    """A server's waiting requests."""

    def __init__(self) -> None:
        self.open: set[asyncio.Timeout] = set()
        self.end_at: float | None = None

    def end_within(self, seconds: float) -> None:
        self.end_at = asyncio.get_running_loop().time() + seconds
        for wait in self.open:
            if not wait.expired():
                wait.reschedule(self.end_at)


@asynccontextmanager
async def while_wanted(request: Request) -> AsyncIterator[None]:
    """Put this around any long wait, once the body has been read. Raises `Abandoned`."""
    waits: Waits = request.app.state.waits

    async def watch() -> None:
        await request.state.body.disconnected()
        if not wait.expired():
            wait.reschedule(0)

    try:
        async with asyncio.timeout_at(waits.end_at) as wait:
            waits.open.add(wait)
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                waits.open.discard(wait)
                watcher.cancel()
    except TimeoutError:
        if not wait.expired():
            raise  # The client's own `WaitTimeout`.
        if waits.end_at is None:  # As nginx counts it, so that it passes for no fault of ours.
            raise Abandoned(499, "caller_left", "The caller has left.") from None
        raise Abandoned(
            503, "unavailable", "The server is stopping. Work that had begun may go on."
        ) from None
