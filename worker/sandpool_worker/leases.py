"""The attempts that this worker is running: their leases, their stop flags, their live output."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from sandpool.errors import SandpoolError
from sandpool.models.base import MIB
from sandpool.store import leases
from sandpool.store.connection import Connection
from sandpool.store.leases import Lease
from sandpool.store.output import Chunk
from sandpool_worker.duty import Duty

REDIS_PATIENCE_S = 600
"""How long a finished attempt waits for Redis to come back, before its result is dropped."""

_RENEW_EVERY_S = 1
_GATHER_OUTPUT_S = 0.05
_CHUNK_OVERHEAD_BYTES = 16
_LIVE_BYTES = 4 * MIB
"""Of one attempt. The rest reaches a reader with the result, and never passes through Redis."""


class Attempt:
    def __init__(self, lease: Lease, on_output: Callable[[], None]) -> None:
        self.lease = lease
        self.stop_reason: Literal["cancel", "lost", "shutdown"] | None = None
        self.sending = threading.Lock()
        """Held while output is on its way, so that the result cannot overtake it."""
        self._on_output = on_output
        self._unsent: list[Chunk] = []
        self._live_bytes = 0
        self._lock = threading.Lock()

    def add_news(self, chunk: Chunk) -> None:
        if self._live_bytes < _LIVE_BYTES:
            self._live_bytes += len(chunk.data) + _CHUNK_OVERHEAD_BYTES
            with self._lock:
                self._unsent.append(chunk)
            self._on_output()

    def take_output(self) -> list[Chunk]:
        with self._lock:
            unsent, self._unsent = self._unsent, []
        return unsent


class Attempts:
    """Keeps each attempt's lease alive, and sends its output without making the program wait."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._running: dict[str, Attempt] = {}
        self._shutting_down = False
        self._sender = Duty("output sender", 3600, self._send_output)
        self.duties = [Duty("lease renewal", _RENEW_EVERY_S, self._renew), self._sender]

    @contextmanager
    def holding(self, lease: Lease) -> Iterator[Attempt]:
        attempt = self._running[lease.token] = Attempt(lease, self._sender.wake)
        if self._shutting_down:
            attempt.stop_reason = "shutdown"
        try:
            yield attempt
        finally:
            del self._running[lease.token]

    def stop_all(self) -> None:
        """Have every attempt stop now, and hand its job back."""
        self._shutting_down = True
        for attempt in list(self._running.values()):
            attempt.stop_reason = attempt.stop_reason or "shutdown"

    def _renew(self) -> None:
        """The threads pool cannot end a task, so this is also how a cancel arrives."""
        attempts = list(self._running.values())
        if attempts:
            standings = self._redis.run(leases.renew([each.lease for each in attempts]), 0)
            for attempt, standing in zip(attempts, standings, strict=True):
                if standing != "held":
                    attempt.stop_reason = standing

    def _send_output(self) -> None:
        time.sleep(_GATHER_OUTPUT_S)
        for attempt in list(self._running.values()):
            # What is lost here reaches readers with the result.
            with attempt.sending, suppress(SandpoolError):
                if chunks := attempt.take_output():
                    self._redis.run(leases.add_output(attempt.lease, chunks), 0)
