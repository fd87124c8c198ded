"""The arguments of `Client.jobs`, and the cursor that marks a place in its list."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sandpool.errors import InvalidJob
from sandpool.models.owner import OWNER_NAME
from sandpool.models.result import STATUSES, Status

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MS = 10**13 - 1


@dataclass(frozen=True)
class JobFilter:
    """Which jobs to list. Raises `InvalidJob`."""

    statuses: tuple[Status, ...]
    owner: str | None = None
    runtime: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    limit: int | None = None
    cursor: str | None = None

    def __post_init__(self) -> None:
        for name in self.statuses:
            if name not in STATUSES:
                raise InvalidJob(f"There is no status {name!r}; choose from {', '.join(STATUSES)}.")
        if "" in (self.owner, self.runtime):  # An unset shell variable must not widen the choice.
            raise InvalidJob("A filter is empty; give it a value, or leave it out.")
        if self.owner and not OWNER_NAME.fullmatch(self.owner):
            raise InvalidJob(f"No owner can be called {self.owner[:80]!r}; check the name.")
        for moment in (self.since, self.until):
            if moment is not None and not (isinstance(moment, datetime) and moment.tzinfo):
                raise InvalidJob("since and until need a time zone; give a `datetime` with one.")
        if self.since and self.until and self.since > self.until:
            raise InvalidJob("since is after until; swap them.")
        if self.limit is not None and self.limit < 1:
            raise InvalidJob("limit must be at least 1, or None for every job.")
        if self.cursor is not None and not re.fullmatch(r"[0-9]{13}_[ -~]{1,64}", self.cursor):
            raise InvalidJob("That is no cursor; give the one that came with the previous page.")


def cursor_at(moment: datetime, job_id: str = "") -> str:
    """Sorts as submissions do. Without an id, it precedes all that were submitted from then on."""
    milliseconds = (moment - _EPOCH) / timedelta(milliseconds=1)
    return f"{min(max(math.ceil(milliseconds), 0), _LAST_MS):013d}_{job_id}"
