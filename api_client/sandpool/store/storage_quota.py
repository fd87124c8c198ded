"""The refusals of `max_stored_mb`, and the check that stops an upload before it is stored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from sandpool.errors import OverCeiling, QuotaExceeded
from sandpool.formatting import MIB, size_text
from sandpool.store import usage
from sandpool.store.commands import Operation

_RETRY_AFTER_S = 60


@dataclass(frozen=True)
class StorageQuota:
    """An owner's `max_stored_mb`, and how much it had stored when this was read."""

    max_mb: int | None
    stored_bytes: int

    @classmethod
    def read(cls, owner: str) -> Operation[Self]:
        return cls(*(yield from usage.stored())) if owner else cls(None, 0)

    def check(self, size_bytes: int) -> None:
        """Raise `QuotaExceeded` if there is no room for this much more."""
        if self.max_mb is not None and size_bytes > max(0, self.max_mb * MIB - self.stored_bytes):
            raise _exceeded(self.max_mb, self.stored_bytes, size_bytes)

    def limit(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The chunks, until there is no room for one."""
        size_bytes = 0
        for chunk in chunks:
            size_bytes += len(chunk)
            self.check(size_bytes)
            yield chunk


def storage_refusal(detail: str) -> QuotaExceeded:
    """The error for a refusal from lua/storage.lua."""
    return _exceeded(*map(int, detail.split()))


def _exceeded(max_mb: int, stored_bytes: int, size_bytes: int) -> QuotaExceeded:
    if size_bytes > max_mb * MIB:
        return OverCeiling(
            f"This can never fit in the owner's quota `max_stored_mb` of {max_mb}; send less, or "
            "ask the operator to raise the quota.",
            "max_stored_mb",
        )
    return QuotaExceeded(
        f"The owner has {size_text(stored_bytes)} stored, so its quota `max_stored_mb` of {max_mb} "
        "has no room for this; delete jobs or files, wait for some to expire, or ask the operator "
        "to raise the quota.",
        "max_stored_mb",
        _RETRY_AFTER_S,
    )
