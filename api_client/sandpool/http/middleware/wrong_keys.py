"""Slows down the answers to an address that keeps sending wrong keys.

Only a wrong key comes here, so a guesser cannot lock out others behind the same proxy.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from ipaddress import IPv6Address, ip_network

from sandpool.http.errors import ApiError

logger = logging.getLogger(__name__)

FREE_TRIES = 10
FORGIVE_ONE_S = 6
DELAY_S = 1
MAX_ADDRESSES = 10_000
MAX_DELAYED = 256
"""Each delayed answer holds a connection."""


class WrongKeys:
    """A leaky bucket for each of the addresses that last sent a wrong key."""

    def __init__(self) -> None:
        self._forgiven_at: OrderedDict[str, float] = OrderedDict()
        self._delayed = 0
        self._warn_at = 0.0

    def count(self, address: str, now: float) -> bool:
        """Count one wrong key, and return whether the address has used up its free tries."""
        source = _source(address)
        debt_s = max(self._forgiven_at.pop(source, now) - now, 0) + FORGIVE_ONE_S
        self._forgiven_at[source] = now + min(debt_s, FREE_TRIES * FORGIVE_ONE_S)
        if len(self._forgiven_at) > MAX_ADDRESSES:
            self._forgiven_at.popitem(last=False)
        return debt_s > FREE_TRIES * FORGIVE_ONE_S

    async def slow_down(self, address: str) -> None:
        """Count one wrong key, and wait if it is one too many. Raises a 429 if too many wait."""
        now = time.monotonic()
        if not self.count(address, now):
            return
        if now >= self._warn_at:
            self._warn_at = now + 60
            logger.warning("%s keeps sending wrong keys, so their answers are slowed.", address)
        if self._delayed >= MAX_DELAYED:
            raise ApiError(
                429,
                "too_many_wrong_keys",
                "This API key is wrong, and so were too many others; check it before you retry.",
                headers={"Retry-After": str(FORGIVE_ONE_S), "Connection": "close"},
            )
        self._delayed += 1
        try:
            await asyncio.sleep(DELAY_S)
        finally:
            self._delayed -= 1


def _source(address: str) -> str:
    """One IPv6 host has a whole /64 to choose its address from."""
    try:
        parsed = IPv6Address(address.partition("%")[0])
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ip_network((parsed, 64), strict=False))
