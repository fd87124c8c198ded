"""The clients' methods for owners and their quotas."""

from typing import Unpack

from sandpool.client.base import AsyncMethods, SyncMethods
from sandpool.models.owner import Owner, QuotaChanges, Quotas, check_owner_name, check_quota_changes
from sandpool.transport.base import Deadline


class OwnerMethods(SyncMethods):
    """The part of `Client` that manages owners."""

    def set_owner(self, name: str, /, **quotas: Unpack[QuotaChanges]) -> Owner:
        """Name an owner if it is new, and change the given quotas, with effect at once.

        None unsets a quota, so that the default applies again. "unlimited" lifts the default.
        """
        changes = check_quota_changes(quotas)
        return self._run(self._transport.set_owner(check_owner_name(name), changes))

    def set_default_quotas(self, **quotas: Unpack[QuotaChanges]) -> Quotas:
        """Change the quotas of every owner that has none of its own. None unsets a quota."""
        return self._run(self._transport.set_default_quotas(check_quota_changes(quotas)))

    def default_quotas(self) -> Quotas:
        """The quotas of every owner that has none of its own."""
        return self._run(self._transport.default_quotas())

    def owner(self, name: str) -> Owner:
        """An owner's quotas and present use. Raises `NotFound` for an unnamed one without data."""
        return self._run(self._transport.read_owner(check_owner_name(name)))

    def owners(self) -> list[Owner]:
        """The named owners, by name. A scoped client gets only its own."""
        return self._run(self._transport.owners())


class AsyncOwnerMethods(AsyncMethods):
    """`OwnerMethods` for asyncio."""

    async def set_owner(self, name: str, /, **quotas: Unpack[QuotaChanges]) -> Owner:
        """Name an owner if it is new, and change the given quotas, with effect at once."""
        changes = check_quota_changes(quotas)
        return await self._run(self._transport.set_owner(check_owner_name(name), changes))

    async def set_default_quotas(self, **quotas: Unpack[QuotaChanges]) -> Quotas:
        """Change the quotas of every owner that has none of its own."""
        return await self._run(self._transport.set_default_quotas(check_quota_changes(quotas)))

    async def default_quotas(self) -> Quotas:
        """The quotas of every owner that has none of its own."""
        return await self._run(self._transport.default_quotas())

    async def owner(self, name: str) -> Owner:
        """An owner's quotas and present use."""
        return await self._run(self._transport.read_owner(check_owner_name(name)))

    async def owners(self) -> list[Owner]:
        """The named owners, by name."""
        return await self._run(self._transport.owners())

    async def _count_request(self) -> bool:
        """For the HTTP server. It is not retried, since that could count the request twice."""
        return await self._run(self._transport.count_request(), Deadline(0))
