"""Holds each owner to its `max_requests_per_s`, which Redis counts for all servers together."""

import time
from contextlib import suppress

from sandpool import AsyncClient, RedisUnavailable

_FRESH_FOR_S = 1


class RequestRates:
    """Remembers for a second which owners have no rate, so that their requests cost nothing."""

    def __init__(self) -> None:
        self._without_rate: set[str] = set()
        self._fresh_until = 0.0

    async def count(self, owner: str, caller: AsyncClient) -> None:
        """Raises `QuotaExceeded` if this request is one too many."""
        if time.monotonic() >= self._fresh_until:
            self._without_rate, self._fresh_until = set(), time.monotonic() + _FRESH_FOR_S
        known = self._without_rate
        # The request itself waits out a short outage, so the count must not end it early.
        with suppress(RedisUnavailable):
            if owner not in known and not await caller._count_request():
                known.add(owner)
