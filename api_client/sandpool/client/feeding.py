"""Lets a thread read what an event loop receives."""

import asyncio
import threading
from collections.abc import AsyncIterable, Iterator
from concurrent.futures import Future

from sandpool.formatting import MIB


class Feed:
    """The chunks of an async source, for a thread to iterate over. It holds about 1 MiB."""

    def __init__(self, source: AsyncIterable[bytes]) -> None:
        self._source = aiter(source)
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._closed = False
        self._asked: Future[bytes] | None = None

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next, b"")

    def close(self) -> None:
        """A thread that still reads gets an error, and so never takes a part for the whole."""
        with self._lock:
            self._closed = True
            if self._asked:
                self._asked.cancel()

    def _next(self) -> bytes:
        with self._lock:
            if self._closed:
                raise RuntimeError("The upload was abandoned.")
            self._asked = asyncio.run_coroutine_threadsafe(self._gather(), self._loop)
        return self._asked.result()

    async def _gather(self) -> bytes:
        gathered = bytearray()
        while len(gathered) < MIB and (chunk := await anext(self._source, None)) is not None:
            gathered += chunk
        return bytes(gathered)
