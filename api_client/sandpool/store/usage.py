"""Reads usage and stored bytes. A typed wrapper of lua/usage.lua and lua/storage.lua."""

from datetime import date, timedelta
from typing import Any

from sandpool.models.result import FINAL_STATUSES
from sandpool.models.usage import Usage
from sandpool.store.commands import Operation, as_fields, call
from sandpool.store.records import check_format

KEPT_DAYS = 400
"""Also in lua/usage.lua."""
_EPOCH = date(1970, 1, 1)
_PAGE = 500


def update() -> Operation[date]:
    """Count what no reaper has counted yet. Returns today's date, by Redis's clock."""
    return _EPOCH + timedelta((yield from call("update_usage")))


def of_owner(owner: str, days: list[date]) -> Operation[list[Usage]]:
    """The owner's use on those of the days on which it had any."""
    records = yield from call("usage_of", owner=owner, days=[(day - _EPOCH).days for day in days])
    return [_describe(day, owner, pairs) for day, pairs in zip(days, records, strict=True) if pairs]


def on_day(day: date) -> Operation[list[Usage]]:
    """Every owner's use on that day, in the order of their names."""
    found: list[Usage] = []
    while True:
        start = f"({found[-1].owner}" if found else "-"
        rows = yield from call("usage_on", day=(day - _EPOCH).days, start=start, count=_PAGE)
        found += [_describe(day, owner.decode(), pairs) for owner, pairs in rows]
        if len(rows) < _PAGE:
            return found


def stored() -> Operation[tuple[int | None, int]]:
    """The caller's `max_stored_mb`, and its stored bytes."""
    max_mb, stored_bytes = yield from call("stored")
    return None if max_mb is None else int(max_mb), stored_bytes


def _describe(day: date, owner: str, pairs: list[Any]) -> Usage:
    record = as_fields(pairs)
    check_format(record.get("v", "1"), f"the usage of {day}")
    return Usage(
        day=day,
        owner=owner or None,
        jobs={name: record[f"jobs:{name}"] for name in FINAL_STATUSES if f"jobs:{name}" in record},
        cpu_s=int(record.get("cpu_us", 0)) / 1e6,
        session_s=int(record.get("session_ms", 0)) / 1000,
        stored_bytes=record.get("stored_bytes", 0),
        peak_stored_bytes=record.get("peak_stored_bytes", 0),
    )
