"""Sandboxes that are started before their job arrives. Each is handed out once."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

_RECENT_S = 120
"""A key gets one sandbox for each that was asked for in this time, and one more."""
_FORGET_AFTER_S = 900
_RETRY_AFTER_S = 10
_LOOK_EVERY_S = 5


class Poolable(Protocol):
    def is_waiting(self) -> bool: ...
    def close(self) -> None: ...


S = TypeVar("S", bound=Poolable)


@dataclass
class _Demand(Generic[S]):
    make: Callable[[], S]
    asked_at: deque[float]
    standing: bool = False
    """Whether to keep one however long ago the last job came."""
    ran_dry: bool = False
    failed_at: float = float("-inf")
    ready: deque[S] = field(default_factory=deque)
    starting: int = 0


class WarmPool(Generic[S]):
    """Shares at most `capacity` sandboxes among the keys that were asked for lately.

    A start stretches the wall time of running programs, so only `refillers` go on at once. Up to
    three times as many do for a key that has run dry, while `nothing_runs`.
    """

    def __init__(
        self,
        capacity: int,
        refillers: int,
        clock: Callable[[], float] = time.monotonic,
        nothing_runs: Callable[[], bool] = lambda: False,
    ) -> None:
        self._nothing_runs = nothing_runs
        self._capacity = capacity
        self._now = clock
        self._demands: dict[Hashable, _Demand[S]] = {}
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

    def take(self, key: Hashable, make: Callable[[], S], *, standing: bool = False) -> S | None:
        """A waiting sandbox, if there is one. `make` is how later ones for this key are made."""
        with self._changed:
            demand = self._note(key, make, standing)
            demand.asked_at.append(self._now())
            self._drop_dead(demand)
            demand.ran_dry = not demand.ready
            return demand.ready.popleft() if demand.ready else None

    def keep_one(self, key: Hashable, make: Callable[[], S]) -> None:
        """Have one ready before any job has asked."""
        with self._changed:
            if key not in self._demands:
                self._note(key, make, standing=True)

    def retain(self, wanted: Callable[[Hashable], bool]) -> None:
        """Forget every other key, and destroy its sandboxes."""
        with self._changed:
            for key in [key for key in self._demands if not wanted(key)]:
                _shrink(self._demands.pop(key), 0)

    def close(self) -> None:
        """Destroy what waits, and make no more. Does not wait for what is being made."""
        with self._changed:
            self._closed = True
            self.retain(lambda _: False)
            self._changed.notify_all()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _note(self, key: Hashable, make: Callable[[], S], standing: bool) -> _Demand[S]:
        demand = self._demands.pop(key, None) or _Demand(make, deque(maxlen=self._capacity or 1))
        demand.make, demand.standing = make, standing or demand.standing
        if self._threads and not self._closed:
            self._demands[key] = demand  # So the latest comes last.
            self._changed.notify_all()
        return demand

    def _refill(self, spare: bool) -> None:
        while (chosen := self._await_shortfall(spare)) is not None:
            key, demand = chosen
            sandbox = None
            try:
                sandbox = demand.make()
            except Exception as error:
                unforeseen = not isinstance(error, EngineError)
                logger.warning("Cannot start a warm sandbox. %s", error, exc_info=unforeseen)
            with self._changed:
                demand.starting -= 1
                if sandbox is None:
                    demand.failed_at = self._now()
                elif self._demands.get(key) is demand:
                    demand.ready.append(sandbox)
                else:
                    sandbox.close()

    def _await_shortfall(self, spare: bool) -> tuple[Hashable, _Demand[S]] | None:
        with self._changed:
            while not self._closed:
                shares = self._shares()
                short = []
                for key, demand in reversed(self._demands.items()):
                    self._drop_dead(demand)
                    _shrink(demand, shares[key])
                    rested = self._now() - demand.failed_at > _RETRY_AFTER_S
                    if rested and len(demand.ready) + demand.starting < shares[key]:
                        short.append((key, demand))
                if spare:
                    short = [pair for pair in short if pair[1].ran_dry and self._nothing_runs()]
                if short:
                    key, demand = min(short, key=lambda pair: len(pair[1].ready))
                    demand.starting += 1
                    return key, demand
                self._changed.wait(_LOOK_EVERY_S)
        return None

    def _shares(self) -> Counter[Hashable]:
        """Deal the capacity out in rounds, to the busiest keys first."""
        now = self._now()
        self.retain(lambda key: self._is_remembered(self._demands[key], now))
        wants = {
            key: 1 + sum(now - at < _RECENT_S for at in demand.asked_at)
            for key, demand in reversed(self._demands.items())
        }
        order = sorted(wants, key=lambda key: -wants[key])
        turns = [key for turn in range(self._capacity) for key in order if turn < wants[key]]
        return Counter(turns[: self._capacity])

    @staticmethod
    def _is_remembered(demand: _Demand[S], now: float) -> bool:
        return demand.standing or now - demand.asked_at[-1] < _FORGET_AFTER_S

    @staticmethod
    def _drop_dead(demand: _Demand[S]) -> None:
        for sandbox in [sandbox for sandbox in demand.ready if not sandbox.is_waiting()]:
            demand.ready.remove(sandbox)
            sandbox.close()


def _shrink(demand: _Demand[S], most: int) -> None:
    while len(demand.ready) > most:
        demand.ready.popleft().close()
