"""Setting and reading owners and their quotas."""

from collections.abc import Mapping
from typing import Any

from sandpool.errors import NotFound, QuotaExceeded
from sandpool.models.owner import Owner, Quotas
from sandpool.store import owners
from sandpool.store.commands import Operation
from sandpool.transport.redis.context import RedisContext


class OwnerVerbs(RedisContext):
    def set_owner(self, name: str, changes: Mapping[str, Any]) -> Operation[Owner]:
        self.require_unscoped("change quotas")
        yield from owners.set_quotas(name, changes)
        return (yield from owners.read(name))

    def set_default_quotas(self, changes: Mapping[str, Any]) -> Operation[Quotas]:
        self.require_unscoped("change quotas")
        yield from owners.set_quotas("", changes)
        return (yield from owners.defaults())

    def default_quotas(self) -> Operation[Quotas]:
        return owners.defaults()

    def read_owner(self, name: str) -> Operation[Owner]:
        if self.owner in ("", name):
            found = yield from owners.read(name)
            in_use = found.running + found.queued + found.sessions + found.stored_bytes
            if self.owner or found.created_at or in_use:
                return found
        raise NotFound(f"There is no owner {name!r}; `sandpool owners list` shows the named ones.")

    def owners(self) -> Operation[list[Owner]]:
        if self.owner:
            return [(yield from owners.read(self.owner))]
        return (yield from owners.named())

    def count_request(self) -> Operation[bool]:
        rate, wait_s = (yield from owners.count_request()) or ("", 0)
        if wait_s:
            raise QuotaExceeded(
                f"The owner is over its quota `max_requests_per_s` of {rate}; send fewer requests, "
                "or ask the operator to raise the quota.",
                "max_requests_per_s",
                wait_s,
            )
        return bool(rate)
