"""Interrupts a request when the caller disconnects, its key is revoked, or the server stops."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from fastapi import Request

from sandpool import SandpoolError
from sandpool.http.errors import ApiError


class WaitAborted(ApiError):
    """The caller has left, or the server is stopping."""


class OpenRequest:
    """Lets the server end a request at any point, which runs under `deadline`."""

    def __init__(self) -> None:
        self.deadline = asyncio.timeout(None)
        self.refusal: ApiError | None = None

    def end(self, refusal: ApiError) -> None:
        with suppress(RuntimeError):  # It is ending already.
            self.deadline.reschedule(0)
            self.refusal = refusal


class OpenWaits:
    """The timeouts of all waiting requests, so that a shutdown can set their deadline."""

    def __init__(self) -> None:
        self.open: set[asyncio.Timeout] = set()
        self.end_at: float | None = None

    def end_within(self, seconds: float) -> None:
        self.end_at = asyncio.get_running_loop().time() + seconds
        for wait in self.open:
            if not wait.expired():
                wait.reschedule(self.end_at)


@asynccontextmanager
async def interruptible(request: Request) -> AsyncIterator[None]:
    """Wrap any long wait in this, after reading the body. Raises `WaitAborted`."""
    waits: OpenWaits = request.app.state.waits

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
        if waits.end_at is None:  # nginx's code for this, so metrics show no server error.
            raise WaitAborted(499, "caller_left", "The caller has left.") from None
        raise WaitAborted(
            503, "unavailable", "The server is stopping. Work that had begun may go on."
        ) from None


@asynccontextmanager
async def undone_on_error(undo: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Await `undo` if the block fails or is interrupted. For work whose id nobody has yet."""
    try:
        yield
    except BaseException:
        with suppress(SandpoolError):
            await undo()
        raise
