"""Tells a cluster that is full for now from one that a pod will never fit.

Kubernetes refuses both alike. A job should wait for the first, and in the end fail for the second.
"""

import threading
import time
from collections.abc import Callable

from sandpool_worker.sandbox.engine import Resources

_REMEMBER_S = 600
# An idle sandbox's memory is measured, so equal limits give slightly different sizes.
_MEMORY_TOLERANCE = 1.05


class RecentSizes:
    """The sizes of the pods that have started lately."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._now = clock
        self._started_at: dict[Resources, float] = {}
        self._lock = threading.Lock()

    def add(self, size: Resources) -> None:
        with self._lock:
            self._started_at = self._recent() | {size: self._now()}

    def covers(self, size: Resources) -> bool:
        """Whether one of them was at least this large."""
        return any(
            size.cpus <= each.cpus and size.memory_bytes <= each.memory_bytes * _MEMORY_TOLERANCE
            for each in self._recent()
        )

    def _recent(self) -> dict[Resources, float]:
        oldest = self._now() - _REMEMBER_S
        return {size: at for size, at in self._started_at.items() if at > oldest}
