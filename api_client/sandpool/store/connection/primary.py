"""Keeps track of which server is the Redis primary, through failovers."""

import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from sandpool.store.connection.errors import NoPrimary
from sandpool.store.connection.sentinel import Sentinels

_ASK_EVERY_S = 1
"""In a planned failover, the old primary takes writes for some seconds more, and loses them."""
_ASK_AFTER_FAILURE_S = 0.1
_ASK_SILENT_SENTINELS_EVERY_S = 10


@dataclass(frozen=True, eq=False)
class Route:
    """A plain URL of the primary. Connections that were made for an earlier route are dropped."""

    url: str


class Primary:
    """Tracks the primary's address for one SANDPOOL_REDIS_URL. Safe to share between threads."""

    def __init__(self, url: str) -> None:
        self.has_sentinels = url.partition("://")[0].endswith("+sentinel")
        self._sentinels = Sentinels(url) if self.has_sentinels else None
        self.route = Route(self._sentinels.url_at() if self._sentinels else url)
        self.is_known = self._sentinels is None
        """Until a Sentinel has answered, `route` has the right options but the wrong host."""
        self.on_move: list[Callable[[], None]] = []
        self._next_lookup_at = 0.0

    def claim_lookup(self) -> bool:
        """Whether the caller is to `look_up` now. Other callers go on with the present route."""
        now = time.monotonic()
        if not self._sentinels or (self.is_known and now < self._next_lookup_at):
            return False
        self._next_lookup_at = now + _ASK_SILENT_SENTINELS_EVERY_S
        return True

    def look_up(self) -> None:
        """Ask the Sentinels. If none answers, a primary that is already known stays in use."""
        if not self._sentinels:
            return
        try:
            url = self._sentinels.ask()
        except NoPrimary:
            if self.is_known:
                return
            raise
        self._next_lookup_at = time.monotonic() + _ASK_EVERY_S
        if url != self.route.url:
            self._move(url)
        self.is_known = True

    def report_failure(self) -> None:
        """The primary did not serve, so there may be a new one."""
        soon = time.monotonic() + _ASK_AFTER_FAILURE_S
        if self._sentinels and soon < self._next_lookup_at:
            self._next_lookup_at = soon
            self._sentinels.rotate()

    def report_demotion(self, route: Route) -> None:
        """The server is a replica now. A new connection to the same name may reach the primary."""
        if route is self.route:
            self._move(route.url)

    def _move(self, url: str) -> None:
        self.route = Route(url)
        for callback in self.on_move:
            callback()


_primaries: weakref.WeakValueDictionary[str, Primary] = weakref.WeakValueDictionary()


def primary_of(url: str) -> Primary:
    """The process's shared `Primary`, so that a failover seen by one connection moves them all."""
    return _primaries.get(url) or _primaries.setdefault(url, Primary(url))
