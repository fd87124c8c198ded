"""Decides, between a job's cases, whether it goes on, lends its slot, or makes way."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sandpool.errors import SandpoolError
from sandpool.store import stints
from sandpool.store.connection import Connection
from sandpool_worker.admission import Capacity
from sandpool_worker.attempts import Attempt

_SHORTEST_S = 1
_TIMES_THE_SETUP = 4
"""So compiling again takes at most a quarter of a stint."""
_LONGEST_OWED_S = 240
"""With one more case, this must fit the stop timeouts in deploy/."""
_ASK_EVERY_S = 0.25


@dataclass
class Stint:
    """A job's time in one slot, from its claim until it ends or makes way."""

    _redis: Connection
    _capacity: Capacity
    _attempt: Attempt
    _lends: bool
    """Whether a more urgent job may take the slot while this one pauses in its sandbox."""
    _clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._began_at = self._ask_at = self._clock()
        self._setup_s: float | None = None

    def reason_to_make_way(self, checker_setup_s: float) -> str | None:
        """Call before each case. It waits while the slot is lent. A reason follows "for"."""
        is_first = self._setup_s is None
        if self._setup_s is None:
            self._setup_s = self._clock() - self._began_at
        if self._lends and not self._regain_slot():
            return "its worker to stop"
        owed_s = _TIMES_THE_SETUP * (self._setup_s + checker_setup_s)
        owed_s = min(max(_SHORTEST_S, owed_s), _LONGEST_OWED_S)
        if is_first or self._clock() - self._began_at < owed_s:
            return None
        if self._capacity.closed:
            return "its worker to stop"
        return "another owner" if self._is_awaited() else None

    def _regain_slot(self) -> bool:
        paused_at = self._clock()
        regained = self._capacity.yield_slot(
            lambda: self._attempt.stop_reason or self._capacity.closed
        )
        self._began_at += self._clock() - paused_at
        return regained

    def _is_awaited(self) -> bool:
        asked_at = self._clock()
        if asked_at < self._ask_at:
            return False
        try:
            return self._redis.run(stints.is_awaited(self._attempt.lease), 0)
        except SandpoolError:  # Running jobs go on through an outage.
            return False
        finally:  # A slow Redis is asked less often, so that it holds up the cases little.
            self._ask_at = self._clock() + max(_ASK_EVERY_S, 10 * (self._clock() - asked_at))
