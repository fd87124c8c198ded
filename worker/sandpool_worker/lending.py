"""Notices urgent jobs that wait while the slots are held by jobs that would lend theirs."""

from collections.abc import Callable

from sandpool.store import fleet
from sandpool.store.connection import Connection
from sandpool_worker.admission import BORROWERS, Capacity
from sandpool_worker.periodic import PeriodicTask

_LOOK_EVERY_S = 0.25


class Lookout:
    """Listening for them all the time would hold up the next pop whenever a slot came free."""

    def __init__(
        self, redis: Connection, capacity: Capacity, listens_for: Callable[[str], bool]
    ) -> None:
        self.sees_borrower = False
        self.on_borrower: Callable[[], None] = lambda: None
        self.duty = PeriodicTask("lookout for urgent jobs", _LOOK_EVERY_S, self._look)
        self._redis = redis
        self._capacity = capacity
        self._listens_for = listens_for

    def _look(self) -> None:
        if not self._capacity.would_have_to_lend:
            self.sees_borrower = False
            return
        queues = self._redis.run(fleet.overview(), 0).queues
        self.sees_borrower = any(
            queue.priority in BORROWERS and self._listens_for(queue.runtime) for queue in queues
        )
        if self.sees_borrower:
            self.on_borrower()
