"""Garbage collection of blobs, and writers' reservations. A typed wrapper of lua/blobs.lua."""

import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from sandpool.errors import SandpoolError
from sandpool.store.blobs.base import BlobStorage
from sandpool.store.commands import Operation, Pause, blocking, call

_DELETE_WITHIN_S = 10
"""Half of the time for which lua/blobs.lua keeps writers off a marked blob."""


@dataclass
class Reservation:
    """Protects one writer's blobs from collection until a record refers to them.

    It expires ten minutes after its last use, unless it is released before.
    """

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    is_held: bool = False


def reserve(digests: Collection[str], reservation: Reservation | None = None) -> Operation[None]:
    """Add blobs to a reservation, or to a new one that is left to expire."""
    reservation = reservation or Reservation()
    reservation.is_held |= bool(digests)
    joined = " ".join(digests)
    while joined and not (yield from call("reserve_blobs", id=reservation.id, digests=joined)):
        yield Pause(0.05)


def release(reservation: Reservation) -> Operation[None]:
    """End the reservation. If Redis is unavailable, it expires by itself."""
    if reservation.is_held:
        reservation.is_held = False
        with suppress(SandpoolError):
            yield from call("release_blobs", id=reservation.id)


def collect(storage: BlobStorage) -> Operation[int]:
    """Delete some blobs that no record names any longer, and return how many."""
    marked: list[str] = []
    more = True
    while more and not marked:  # Expired blobs may be pinned by queued jobs, so keep paging.
        deadline = time.monotonic() + _DELETE_WITHIN_S
        found, mark_deadline, more = yield from call("mark_blobs")
        marked = [digest.decode() for digest in found]

    def delete() -> list[str]:
        deleted = []
        for digest in marked:
            if time.monotonic() < deadline:
                storage.delete(digest)
                deleted.append(digest)
        return deleted

    deleted = yield from blocking(delete)
    if deleted:
        yield from call("forget_blobs", digests=" ".join(deleted), deadline=mark_deadline)
    return len(deleted)
