"""Lets one coroutine serve both the sync and the async tool.

Tool logic is `async`, and makes each client call through `invoke`. With a sync client no call ever
suspends, so `run_sync` can finish the coroutine without an event loop.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing
from typing import Any, TypeVar, cast

T = TypeVar("T")

_CANCEL_AGAIN_AFTER_S = 1


async def invoke(method: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a method of a sync or async client or session."""
    value = method(*args, **keywords)
    return await cancellable(value) if inspect.isawaitable(value) else value


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    with closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            return cast(T, end.value)
    raise TypeError("CodeTool needs a sync client; use AsyncCodeTool.")


async def cancellable(work: Awaitable[T]) -> T:
    """Await `work`, repeating a cancellation: Python 3.11 can lose one during a Redis write."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=_CANCEL_AGAIN_AFTER_S)
