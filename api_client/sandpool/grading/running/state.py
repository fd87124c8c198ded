"""What earlier runs found out, so that only what changed runs again.

The file is JSON Lines: a header with the version, then `{"key": ..., "value": ...}` for each
result as it arrives. A key is the hash of everything that could change its value.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from sandpool import NewerFormat

FILE_NAME = ".state.jsonl"
VERSION = 1
_HEADER = json.dumps({"format": "sandpool-grade-state", "version": VERSION}) + "\n"


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class State:
    """Without a journal, it remembers nothing beyond this process."""

    def __init__(self, known: dict[str, Any] | None = None, journal: TextIO | None = None) -> None:
        self._known = known or {}
        self._journal = journal
        self.used: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        """What an earlier run stored. Students of this run never share a result."""
        if key in self._known:
            self.used[key] = self._known[key]
        return self._known.get(key)

    def put(self, values: dict[str, Any]) -> None:
        self.used |= values
        if self._journal:
            self._journal.write(_lines(values))
            self._journal.flush()


@contextmanager
def open_state(folder: Path, *, fresh: bool = False) -> Iterator[State]:
    """A run that gets to its end drops the results that it had no use for."""
    path = folder / FILE_NAME
    known = {} if fresh or not path.exists() else _read(path)
    _rewrite(path, known)
    with path.open("a", encoding="ascii") as journal:
        state = State(known, journal)
        yield state
    _rewrite(path, state.used)


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        version = _record(file.readline()).get("version")
        if isinstance(version, int) and version > VERSION:
            raise NewerFormat(
                f"A later release of sandpool wrote {path}; upgrade, or start again with --fresh."
            )
        records = map(_record, file) if version == VERSION else ()
        return {str(r["key"]): r["value"] for r in records if {"key", "value"} <= r.keys()}


def _record(line: bytes) -> dict[str, Any]:
    """A line that a crash tore costs only its own result."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _lines(values: dict[str, Any]) -> str:
    return "".join(json.dumps({"key": key, "value": value}) + "\n" for key, value in values.items())


def _rewrite(path: Path, values: dict[str, Any]) -> None:
    draft = path.with_suffix(".new")
    draft.write_text(_HEADER + _lines(values), "ascii")
    draft.replace(path)
