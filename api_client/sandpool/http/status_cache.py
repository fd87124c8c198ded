"""A cache of the fleet's status, for routes that need no key, such as /health."""

import asyncio
import logging
import time

from sandpool import AsyncClient, FleetStatus, SandpoolError

logger = logging.getLogger(__name__)

_FRESH_FOR_S = 1


class StatusCache:
    """The fleet's status, read from Redis at most once a second."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._refreshing: asyncio.Task[None] | None = None
        self._latest: FleetStatus | None = None
        self._fresh_until = 0.0
        self._last_error = ""

    async def status(self, timeout_s: float, *, or_last: bool = False) -> FleetStatus | None:
        """None if Redis is down. If it is slow, None too, or with `or_last` the last status."""
        if time.monotonic() >= self._fresh_until:
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
            answered, _ = await asyncio.wait([self._refreshing], timeout=timeout_s)
            if not (answered or or_last):
                return None
        return self._latest

    async def _refresh(self) -> None:
        try:
            self._latest, self._last_error = await self._client.status(), ""
        except SandpoolError as error:
            if str(error) != self._last_error:
                logger.warning("%s", error)
            self._latest, self._last_error = None, str(error)
        self._fresh_until = time.monotonic() + _FRESH_FOR_S
