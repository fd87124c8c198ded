"""An adapter that lets a thread read an async stream of bytes, for uploads."""

import asyncio
import threading
from collections.abc import AsyncIterable, Iterator
from concurrent.futures import Future

from sandpool.formatting import MIB


class AsyncToSyncReader:
    """An iterable, for another thread, over an async source's bytes. It buffers about 1 MiB."""

    def __init__(self, source: AsyncIterable[bytes]) -> None:
        self._source = aiter(source)
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._closed = False
        self._pending: Future[bytes] | None = None

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next, b"")

    def close(self) -> None:
        """Make a thread that is still reading fail, so that it cannot store a truncated file."""
        with self._lock:
            self._closed = True
            if self._pending:
                self._pending.cancel()

    def _next(self) -> bytes:
        with self._lock:
            if self._closed:
                raise RuntimeError("The upload was abandoned.")
            self._pending = asyncio.run_coroutine_threadsafe(self._gather(), self._loop)
        return self._pending.result()

    async def _gather(self) -> bytes:
        gathered = bytearray()
        while len(gathered) < MIB and (chunk := await anext(self._source, None)) is not None:
            gathered += chunk
        return bytes(gathered)
