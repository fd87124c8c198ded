"""Ids for a job's events, from which a reader can go on.

A replay cuts output into other pieces than the live stream did, so an id is not an event's number
but a position: how far each stream, and the cases, had come.
"""

import re
from collections.abc import Iterable

from sandpool.errors import InvalidJob
from sandpool.models.result import STREAMS, Event, Stream

_STAGES = {"started": 0, "queued": 1, "finished": 2}
"""In their order within one attempt. The first `queued` belongs to attempt 0."""
_COUNTED = (*STREAMS, "case")


class Cursor:
    """Gives events their ids, and drops those that the reader has had."""

    def __init__(self, after: str | None) -> None:
        self._stage = (0, 0)
        self._counts = dict.fromkeys(_COUNTED, 0)
        self._had_stage, self._had = (0, 0), dict(self._counts)
        if after is None:
            return
        if not re.fullmatch(r"[0-9]{1,12}(-[0-9]{1,12}){4}", after):
            raise InvalidJob(f"{after[:80]!r} is not the id of an event; give one, or none.")
        attempt, stage, *counts = map(int, after.split("-"))
        self._had_stage, self._had = (attempt, stage), dict(zip(_COUNTED, counts, strict=True))

    def cuts(self, attempt: int) -> dict[Stream, int]:
        """The offsets that no output event of this attempt may span."""
        return {name: self._had[name] for name in STREAMS} if attempt == self._had_stage[0] else {}

    def unseen(self, events: Iterable[Event]) -> list[Event]:
        return [
            event.model_copy(update={"id": self._id()}) for event in events if self._advance(event)
        ]

    def _advance(self, event: Event) -> bool:
        """Returns whether the event lies beyond where the reader was."""
        if event.type in _STAGES:
            self._stage = event.attempt, _STAGES[event.type]
            if event.type == "started":
                self._counts = dict.fromkeys(_COUNTED, 0)
            return self._stage > self._had_stage
        name = event.stream or "case"
        self._counts[name] += len(event.data) or 1  # The end of a stream may add text alone.
        if self._stage == self._had_stage:
            return self._counts[name] > self._had[name]
        return self._stage > self._had_stage

    def _id(self) -> str:
        had = self._had if self._stage == self._had_stage else self._counts
        counts = (max(self._counts[name], had[name]) for name in _COUNTED)
        return "-".join(map(str, (*self._stage, *counts)))
