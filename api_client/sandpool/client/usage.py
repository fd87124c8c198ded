"""The clients' methods for owners' usage, and for deleting an owner."""

from datetime import date, datetime

from sandpool.client.base import AsyncMethods, SyncMethods
from sandpool.errors import InvalidJob
from sandpool.models.owner import check_owner_name
from sandpool.models.usage import Usage
from sandpool.transport.base import Operation, Transport


class UsageMethods(SyncMethods):
    """The part of `Client` that reports usage and deletes owners."""

    def usage(
        self, owner: str | None = None, *, since: date | None = None, until: date | None = None
    ) -> list[Usage]:
        """Each owner's use on each UTC day from `since` to `until`, by day and then by owner.

        Both days are included, and the default is the last 30. A day without use is left out. A
        scoped client gets only its own.
        """
        return self._run(_usage(self._transport, owner, since, until))

    def delete_owner(self, name: str) -> None:
        """Delete an owner with its keys, jobs, batches, files, sessions, quotas and usage.

        If this is interrupted, call it again. An owner that has nothing is no error.
        """
        self._run(self._transport.delete_owner(check_owner_name(name)))


class AsyncUsageMethods(AsyncMethods):
    """`UsageMethods` for asyncio."""

    async def usage(
        self, owner: str | None = None, *, since: date | None = None, until: date | None = None
    ) -> list[Usage]:
        """Each owner's use on each UTC day from `since` to `until`, by day and then by owner."""
        return await self._run(_usage(self._transport, owner, since, until))

    async def delete_owner(self, name: str) -> None:
        """Delete an owner with its keys, jobs, batches, files, sessions, quotas and usage."""
        await self._run(self._transport.delete_owner(check_owner_name(name)))


def _usage(
    transport: Transport, owner: str | None, since: date | None, until: date | None
) -> Operation[list[Usage]]:
    for name, day in (("since", since), ("until", until)):
        if isinstance(day, datetime) or not isinstance(day, date | None):
            raise InvalidJob(f"Usage is counted by UTC day; give {name} as a `datetime.date`.")
    if since and until and since > until:
        raise InvalidJob(f"since, {since}, is after until, {until}; swap them.")
    return transport.usage(None if owner is None else check_owner_name(owner), since, until)
