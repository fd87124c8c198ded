"""How the installation stands, for routes that anybody may call at any rate."""

import asyncio
import logging
import time

from sandpool import AsyncClient, FleetStatus, SandpoolError

logger = logging.getLogger(__name__)

_FRESH_FOR_S = 1


class Probe:
    """Asks Redis at most once a second, however many callers there are."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._asking: asyncio.Task[None] | None = None
        self._latest: FleetStatus | None = None
        self._fresh_until = 0.0
        self._complaint = ""

    async def status(self, retry_for_s: float, *, or_last: bool = False) -> FleetStatus | None:
        """None if Redis is away. If it is slow, None too, or with `or_last` the last answer."""
        if time.monotonic() >= self._fresh_until:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._ask())
            answered, _ = await asyncio.wait([self._asking], timeout=retry_for_s)
            if not (answered or or_last):
                return None
        return self._latest

    async def _ask(self) -> None:
        try:
            self._latest, self._complaint = await self._client.status(), ""
        except SandpoolError as error:
            if str(error) != self._complaint:
                logger.warning("%s", error)
            self._latest, self._complaint = None, str(error)
        self._fresh_until = time.monotonic() + _FRESH_FOR_S
