"""Finds jobs by filters, and records by the start of an id. A typed wrapper of lua/finding.lua.

Jobs are indexed by entries that sort as their submissions do. An entry is also a job's `cursor`.
"""

from collections.abc import Iterator

from sandpool.models.job_filter import JobFilter, cursor_at
from sandpool.models.result import STATUSES
from sandpool.store.commands import Operation, call

_AFTER_EVERY_ENTRY = "~"


def job_ids(wanted: JobFilter) -> Operation[list[str]]:
    """The ids of the matching jobs, newest first. Each script call looks at a bounded number."""
    since = cursor_at(wanted.since) if wanted.since else ""
    ends = (wanted.cursor, wanted.until and cursor_at(wanted.until), _AFTER_EVERY_ENTRY)
    before, is_swept = min(filter(None, ends)), False
    found: list[str] = []
    while before and (wanted.limit is None or len(found) < wanted.limit):
        reply = yield from call(
            "find_jobs",
            owner=wanted.owner or "",
            statuses=list(wanted.statuses),
            runtime=wanted.runtime or "",
            since=since,
            before=before,
            count=wanted.limit - len(found) if wanted.limit else 0,
            is_swept=is_swept,
        )
        if reply is None:
            yield from sweep()
        else:
            found += _between(since, before, reply[0])
            before = reply[1].decode()
        is_swept = True
    return [entry.partition("_")[2] for entry in found[: wanted.limit]]


def sweep() -> Operation[None]:
    """Index and count the jobs that an earlier release has queued since the last sweep."""
    if (stamps := (yield from call("begin_sweep"))) is None:
        return
    for status in STATUSES:  # In the order of a job's life, so that none slips past.
        cursor = 0
        while cursor := int((yield from call("sweep", status=status, cursor=cursor))):
            pass
    yield from call("end_sweep", stamps=stamps)


def scan(pattern: str, cursor: int) -> Operation[tuple[int, list[bytes]]]:
    """One page of the keys that match, without their prefix. The next cursor is 0 at the end."""
    following, keys = yield from call("scan_keys", pattern=pattern, cursor=cursor)
    return int(following), keys


def ids_with_prefix(kind: str, prefix: str) -> Operation[list[str]]:
    """The ids of the records of a kind, such as `job`, that begin so. It looks at every key."""
    cursor, found = None, set[bytes]()
    while cursor != 0:
        cursor, keys = yield from scan(f"{kind}:{prefix}*", cursor or 0)
        found.update(keys)
    return sorted(key.decode().partition(":")[2] for key in found)


def _between(since: str, before: str, entries: list[bytes]) -> Iterator[str]:
    newest_first = sorted({entry.decode() for entry in entries}, reverse=True)
    return (entry for entry in newest_first if since <= entry < before)
