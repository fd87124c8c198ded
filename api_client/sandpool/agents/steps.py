"""Tools are generators that yield their calls, so that sync and async code share all logic."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

_CLEANS_UP_WITHIN_S = 1


@dataclass(frozen=True)
class Step:
    function: Callable[[], Any]
    blocks: bool = False


Steps = Generator[Step, Any, T]


def ask(method: Callable[..., Any], /, *args: Any, **keywords: Any) -> Steps[Any]:
    """Call a method of a client or a session, of either kind."""
    return (yield Step(partial(method, *args, **keywords)))


def blocking(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> Steps[T]:
    """Call a function that may wait for a disk."""
    outcome: T = yield Step(partial(function, *args, **keywords), blocks=True)
    return outcome


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                outcome = step.function()
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(outcome)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def run_async(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                outcome = asyncio.to_thread(step.function) if step.blocks else step.function()
                if inspect.isawaitable(outcome):
                    outcome = await cancellable(outcome)
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(outcome)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def cancellable(work: Awaitable[T]) -> T:
    """Cancels until it takes: on Python 3.11, one that comes as Redis is written to is lost."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=_CLEANS_UP_WITHIN_S)
