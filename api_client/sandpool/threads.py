"""Moves blocking or CPU-heavy work off the event loop. Light work is quicker left on it."""

import asyncio
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

_T = TypeVar("_T")


async def in_own_thread(function: Callable[[], _T], /) -> _T:
    """Call `function` on a new thread. For work with no timeout, which could fill a shared pool."""
    executor = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, function)
    finally:
        executor.shutdown(wait=False)


# A unit is a few microseconds of checking and packing.
_SMALL_UNITS = 1000
_UNITS_PER_OBJECT = 10
_CHARACTERS_PER_UNIT = 128

_threads: WeakValueDictionary[Hashable, ThreadPoolExecutor] = WeakValueDictionary()


def is_large(value: object) -> bool:
    """Whether checking this model or JSON value may take more than a few milliseconds.

    It looks at only as much of the value as it takes to tell.
    """
    units, unseen = 0, [value]
    while unseen and units <= _SMALL_UNITS:
        part = unseen.pop()
        if isinstance(part, str | bytes):
            units += len(part) // _CHARACTERS_PER_UNIT
        elif isinstance(part, list | tuple):
            units += len(part)
            unseen += part[:_SMALL_UNITS]
        elif isinstance(part, dict):
            units += _UNITS_PER_OBJECT + 2 * len(part)
            if units <= _SMALL_UNITS:
                unseen += [*part, *part.values()]
        elif isinstance(part, BaseModel):
            units += _UNITS_PER_OBJECT
            unseen += [part.__dict__[name] for name in part.model_fields_set & part.__dict__.keys()]
    return units > _SMALL_UNITS


async def in_owners_thread(owner: Hashable, function: Callable[[], _T]) -> _T:
    """Call `function` on the one thread that all of this owner's heavy work shares.

    Each busy thread competes with the event loop for the GIL, so an owner gets one however many
    requests it sends, and never waits behind another owner. The thread ends when it is idle.
    """
    key = os.getpid(), owner  # A forked child has none of its parent's threads.
    executor = _threads.get(key)
    if executor is None:
        executor = _threads[key] = ThreadPoolExecutor(1, "sandpool-offload")
    return await asyncio.get_running_loop().run_in_executor(executor, function)


async def offload_if_large(value: object, owner: Hashable, function: Callable[[], _T]) -> _T:
    """Call `function`, which works on `value`: on the owner's thread if that is large."""
    return await in_owners_thread(owner, function) if is_large(value) else function()
