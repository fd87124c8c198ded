"""What a client knows, apart from its connection."""

import time
from collections.abc import Callable
from dataclasses import replace

from sandpool.local.stack import LocalStack
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool.store import fleet
from sandpool.store.steps import Steps

_FRESH_FOR_S = 5
OUTAGE_PATIENCE_S = 60
"""How long a wait goes on while Redis is away."""
CALL_PATIENCE_S = 3
"""The same for any other call."""


class Core:
    def __init__(self, settings: Settings, stack: LocalStack | None = None) -> None:
        self.settings = settings
        self.stack = stack
        """The embedded stack, if the client has its own."""
        self.on_submit: Callable[..., Steps[None]] | None = None
        """Lets `sandpool.testing` play the worker."""
        self.announced = {""}
        """What has been logged about the embedded stack."""
        self._published: tuple[float, fleet.Published] | None = None

    def published(self, *, fresh: bool = False) -> Steps[fleet.Published]:
        """The workers' policy and runtimes, as of a few seconds ago at most."""
        cached = self._published
        if cached and not fresh and time.monotonic() - cached[0] < _FRESH_FOR_S:
            return cached[1]
        found = yield from fleet.published(self.settings)
        if not found.runtimes:  # Jobs may be queued before the first worker has started.
            shipped = load_runtimes(self.settings.runtimes)
            found = replace(found, runtimes={name: each.info for name, each in shipped.items()})
        self._published = time.monotonic(), found
        return found


class Deadline:
    """When a caller stops waiting."""

    _SLICE_S = 1.0

    def __init__(self, timeout_s: float | None) -> None:
        self.timeout_s = timeout_s
        self._at = float("inf") if timeout_s is None else time.monotonic() + timeout_s

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._at

    @property
    def slice_s(self) -> float:
        """How long to block before looking around again."""
        return min(self._SLICE_S, self._at - time.monotonic())

    @property
    def patience_s(self) -> float:
        """How long to bear with an outage."""
        return min(OUTAGE_PATIENCE_S, self._at - time.monotonic())
