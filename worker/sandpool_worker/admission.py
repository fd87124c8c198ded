"""A worker's slots and memory."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from sandpool.settings import Settings
from sandpool.store import fleet
from sandpool.store.connection import Connection
from sandpool_worker.periodic import PeriodicTask
from sandpool_worker.sandbox.interface import Host

# The rest is for the system, the worker itself and its warm containers.
_SHARE_FOR_JOBS = 0.75
_USUAL_JOB_MB = 544
_SAVE_UP_S = 1
"""Then the worker looks again: the job may have been cancelled, or have started elsewhere."""
PREEMPTING_TIERS = ("retry", "high", "normal")
"""The tiers to which a low-priority job with cases lends its slot, between two cases."""


@dataclass(frozen=True)
class Sizing:
    slots: int
    memory_mb: int
    warm: int


def size_worker(settings: Settings, host: Host) -> Sizing:
    """One slot for each core, as far as jobs with the default limits fit the memory."""
    memory_mb = settings.worker_memory_mb or int(host.memory_mb * _SHARE_FOR_JOBS)
    slots = settings.slots or max(1, min(host.cpus, memory_mb // _USUAL_JOB_MB))
    return Sizing(slots, memory_mb, 2 * slots if settings.warm is None else settings.warm)


class Capacity:
    """Counts each running job at its limit, so the host cannot run out whatever they do."""

    def __init__(self, slots: int, memory_mb: int) -> None:
        self.slots = slots
        self.memory_mb = memory_mb
        self.busy = 0
        """Jobs under way. Those beyond `slots` are in lent ones."""
        self.lenders = 0
        self.free_mb = memory_mb
        self.closed = False
        self._sessions_mb = 0
        self._paused = 0
        self.owed_to: str | None = None
        """The runtime of the last job that did not fit, until one of its jobs starts."""
        self._saving_until = 0.0
        self._changed = threading.Condition()

    def has_room(self, taken: int, *, borrows: bool) -> bool:
        """Whether another job could start beside `taken` others."""
        saving_up = time.monotonic() < self._saving_until
        room = self.slots + (self.lenders if borrows else 0)
        return taken < room and not saving_up and not self.closed

    @property
    def would_have_to_lend(self) -> bool:
        return self.busy >= self.slots and self.has_room(self.busy, borrows=True)

    def reserve(self, runtime: str, memory_mb: int, *, borrows: bool, lends: bool) -> bool:
        """If a job does not fit, none behind it is taken either, or small ones would starve it."""
        with self._changed:
            if not self.has_room(self.busy, borrows=borrows):
                return False
            if memory_mb > self.free_mb:
                self.owed_to, self._saving_until = runtime, time.monotonic() + _SAVE_UP_S
                return False
            if runtime == self.owed_to:
                self.owed_to = None
            self.busy += 1
            self.lenders += lends
            self.free_mb -= memory_mb
            return True

    def step_aside(self, stopped: Callable[[], object]) -> None:
        """For a lender between two cases: wait while its slot is in use."""
        with self._changed:
            self._paused += 1
            while self.busy - self._paused >= self.slots and not stopped():
                self._changed.wait(0.1)
            self._paused -= 1

    def release(self, memory_mb: int, *, lends: bool) -> None:
        with self._changed:
            self.busy -= 1
            self.lenders -= lends
            self.free_mb += memory_mb
            self._saving_until = 0
            self._changed.notify_all()

    @property
    def largest_job_mb(self) -> int:
        """What ending jobs could free. Sessions may last for days, so no job waits for those."""
        return self.memory_mb - self._sessions_mb

    def hold(self, memory_mb: int) -> bool:
        """Memory for a session. Sessions together leave room for a usual job in every slot."""
        with self._changed:
            for_jobs_mb = min(self.slots * _USUAL_JOB_MB, self.memory_mb // 2)
            if memory_mb > min(self.free_mb, self.largest_job_mb - for_jobs_mb):
                return False
            self.free_mb -= memory_mb
            self._sessions_mb += memory_mb
            return True

    def let_go(self, memory_mb: int) -> None:
        with self._changed:
            self.free_mb += memory_mb
            self._sessions_mb -= memory_mb
            self._saving_until = 0

    def close(self) -> None:
        with self._changed:
            self.closed = True

    def wait_until_idle(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self.busy, timeout_s)


_LOOK_EVERY_S = 0.25


class PriorityWatcher:
    """Listening for them all the time would hold up the next pop whenever a slot came free."""

    def __init__(
        self, redis: Connection, capacity: Capacity, listens_for: Callable[[str], bool]
    ) -> None:
        self.sees_borrower = False
        self.on_borrower: Callable[[], None] = lambda: None
        self.task = PeriodicTask("lookout for urgent jobs", _LOOK_EVERY_S, self._look)
        self._redis = redis
        self._capacity = capacity
        self._listens_for = listens_for

    def _look(self) -> None:
        if not self._capacity.would_have_to_lend:
            self.sees_borrower = False
            return
        queues = self._redis.run(fleet.overview(), 0).queues
        self.sees_borrower = any(
            queue.priority in PREEMPTING_TIERS and self._listens_for(queue.runtime)
            for queue in queues
        )
        if self.sees_borrower:
            self.on_borrower()
