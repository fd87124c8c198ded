"""Blocking work under asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")


async def in_own_thread(function: Callable[[], _T], /) -> _T:
    """For work that no timeout ends, such as a name lookup, and that would fill a shared pool."""
    executor = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(executor, function)
    finally:
        executor.shutdown(wait=False)
