"""Reading usage, and deleting a job or an owner."""

from datetime import date, timedelta

from sandpool.models.usage import Usage
from sandpool.store import deletion, finding, jobs, usage
from sandpool.store.commands import Operation
from sandpool.transport.redis.context import RedisContext

_DEFAULT_DAYS = 30


class UsageVerbs(RedisContext):
    def usage(
        self, owner: str | None, since: date | None, until: date | None
    ) -> Operation[list[Usage]]:
        if self.owner and owner not in (None, self.owner):
            return []
        yield from finding.sweep()
        today = yield from usage.update()
        last = min(until or today, today).toordinal()
        first = since.toordinal() if since else last - _DEFAULT_DAYS + 1
        oldest = today - timedelta(usage.KEPT_DAYS - 1)
        days = list(map(date.fromordinal, range(max(first, oldest.toordinal()), last + 1)))
        if owner := owner or self.owner:
            return (yield from usage.of_owner(owner, days))
        found = []
        for day in days:
            found += yield from usage.on_day(day)
        return found

    def delete_job(self, job_id: str) -> Operation[None]:
        yield from jobs.read_job(job_id, "status")  # Raises NotFound.
        yield from deletion.delete_job(job_id)

    def delete_owner(self, name: str) -> Operation[None]:
        self.require_unscoped("delete an owner")
        return deletion.delete_owner(name)
