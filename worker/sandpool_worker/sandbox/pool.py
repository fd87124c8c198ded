"""The warm pool: sandboxes that are started before their job arrives, each used once."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sandpool_worker.sandbox.engine import Resources
from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.supervised import SupervisedSandbox

logger = logging.getLogger(__name__)

_RECENT_S = 120
"""A key gets one sandbox for each that was asked for in this time, and one more."""
_FORGET_AFTER_S = 900
_RETRY_AFTER_S = 10
_POLL_S = 5


class PoolKey(NamedTuple):
    """What makes two warm sandboxes interchangeable, after a resize at most."""

    runtime: str
    image_id: str
    disk_mb: int
    fixed_size: Resources | None


Factory = Callable[[], SupervisedSandbox]


@dataclass(eq=False)
class _Demand:
    """The recent requests for one key, and its waiting sandboxes."""

    make: Factory
    asked_at: deque[float]
    permanent: bool = False
    """Whether to keep one however long ago the last job came."""
    ran_dry: bool = False
    failed_at: float = float("-inf")
    ready: deque[SupervisedSandbox] = field(default_factory=deque)
    starting: int = 0

    def is_wanted(self, now: float) -> bool:
        return self.permanent or now - self.asked_at[-1] < _FORGET_AFTER_S

    def drop_dead(self) -> None:
        for sandbox in [sandbox for sandbox in self.ready if not sandbox.is_waiting()]:
            self.ready.remove(sandbox)
            sandbox.close()

    def shrink(self, most: int) -> None:
        while len(self.ready) > most:
            self.ready.popleft().close()


class WarmPool:
    """Shares at most `capacity` sandboxes among the keys that were asked for lately.

    A pool that `grows` has room for one more for each further runtime, so that runtimes which take
    turns do not push one another out.

    Starting a sandbox slows the running programs, so only `refillers` start at once. While
    `nothing_runs`, up to three times as many start for a key that has run dry.
    """

    def __init__(
        self,
        capacity: int,
        refillers: int,
        clock: Callable[[], float] = time.monotonic,
        nothing_runs: Callable[[], bool] = lambda: False,
        *,
        grows: bool = False,
    ) -> None:
        self._grows = grows
        self._nothing_runs = nothing_runs
        self._capacity = capacity
        self._now = clock
        self._demands: dict[PoolKey, _Demand] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._refill, args=[n >= refillers], name="refill", daemon=True)
            for n in range(3 * refillers if capacity else 0)
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        with self._changed:
            return sum(len(demand.ready) for demand in self._demands.values())

    def take(
        self, key: PoolKey, make: Factory, *, permanent: bool = False
    ) -> SupervisedSandbox | None:
        """A waiting sandbox, if there is one. `make` is how later ones for this key are made."""
        with self._changed:
            demand = self._demand_for(key, make, permanent)
            demand.asked_at.append(self._now())
            demand.drop_dead()
            demand.ran_dry = not demand.ready
            return demand.ready.popleft() if demand.ready else None

    def keep_one(self, key: PoolKey, make: Factory) -> None:
        """Keep a sandbox ready for this key, even before any job has asked for one."""
        with self._changed:
            if key not in self._demands:
                self._demand_for(key, make, permanent=True)

    def retain(self, wanted: Callable[[PoolKey], bool]) -> None:
        """Forget every other key, and destroy its sandboxes."""
        with self._changed:
            for key in [key for key in self._demands if not wanted(key)]:
                self._demands.pop(key).shrink(0)

    def close(self) -> None:
        """Destroy the waiting sandboxes and start no more. `join` waits for those starting."""
        with self._changed:
            self._closed = True
            self.retain(lambda _: False)
            self._changed.notify_all()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _demand_for(self, key: PoolKey, make: Factory, permanent: bool) -> _Demand:
        demand = self._demands.pop(key, None) or _Demand(make, deque(maxlen=self._capacity or 1))
        demand.make, demand.permanent = make, permanent or demand.permanent
        if self._threads and not self._closed:
            self._demands[key] = demand  # So the latest comes last.
            self._changed.notify_all()
        return demand

    def _refill(self, spare: bool) -> None:
        """The loop of one thread. A `spare` one works only while nothing runs."""
        while demand := self._await_shortfall(spare):
            sandbox = None
            try:
                sandbox = demand.make()
            except Exception as error:
                is_bug = not isinstance(error, EngineError)
                logger.warning("Cannot start a warm sandbox. %s", error, exc_info=is_bug)
            with self._changed:
                demand.starting -= 1
                if sandbox is None:
                    demand.failed_at = self._now()
                elif demand in self._demands.values():
                    demand.ready.append(sandbox)
                else:
                    sandbox.close()

    def _await_shortfall(self, spare: bool) -> _Demand | None:
        with self._changed:
            while not self._closed:
                shares = self._shares()
                short = []
                for demand in reversed(self._demands.values()):
                    demand.drop_dead()
                    demand.shrink(shares[demand])
                    may_retry = self._now() - demand.failed_at > _RETRY_AFTER_S
                    if may_retry and len(demand.ready) + demand.starting < shares[demand]:
                        short.append(demand)
                if spare:
                    short = [each for each in short if each.ran_dry and self._nothing_runs()]
                if short:
                    demand = min(short, key=lambda each: len(each.ready))
                    demand.starting += 1
                    return demand
                self._changed.wait(_POLL_S)
        return None

    def _shares(self) -> Counter[_Demand]:
        """How many sandboxes each key gets: round robin, the busiest keys first."""
        now = self._now()
        self.retain(lambda key: self._demands[key].is_wanted(now))
        wants = {
            key: 1 + sum(now - at < _RECENT_S for at in demand.asked_at)
            for key, demand in reversed(self._demands.items())
        }
        order = sorted(wants, key=lambda key: -wants[key])
        capacity = self._capacity
        if self._grows:
            # Each runtime's busiest key leads, or one runtime's many sizes could fill the pool.
            leaders = {key.runtime: key for key in reversed(order)}
            order.sort(key=lambda key: leaders[key.runtime] != key)
            capacity += max(0, len(leaders) - 1)
        turns = [key for turn in range(self._capacity) for key in order if turn < wants[key]]
        return Counter(self._demands[key] for key in turns[:capacity])
