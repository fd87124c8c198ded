"""What a client knows, apart from its connection."""

import copy
import re
import time
from collections.abc import Callable
from dataclasses import replace

from sandpool.errors import ConfigError
from sandpool.local.stack import LocalStack
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool.store import fleet
from sandpool.store.commands import Operation

_FRESH_FOR_S = 5
OUTAGE_PATIENCE_S = 60
"""How long a wait goes on while Redis is away."""
CALL_PATIENCE_S = 3
"""The same for any other call."""


class ClientContext:
    def __init__(self, settings: Settings, stack: LocalStack | None = None) -> None:
        self.settings = settings
        self.stack = stack
        """The embedded stack, if the client has its own."""
        self.on_submit: Callable[..., Operation[None]] | None = None
        """Lets `sandpool.testing` play the worker."""
        self.announced = {""}
        """What has been logged about the embedded stack."""
        self.owner = ""
        self.owner_max_queued: int | None = None
        self.decodes_output = True
        """Whether results get `stdout` and `stderr` as text, besides their bytes."""
        self._root = self
        """Holds the cache, which its scoped copies share."""
        self._published: tuple[float, fleet.FleetConfig] | None = None

    def scoped(self, owner: str, max_queued: int | None) -> "ClientContext":
        if self.owner:
            raise ConfigError("This client is scoped already; scope the one that it came from.")
        if not (isinstance(owner, str) and re.fullmatch(r"[\w.@+-]{1,128}", owner, re.ASCII)):
            raise ConfigError(
                "An owner is 1 to 128 ASCII letters, digits and `_.@+-`; give an id, or a digest."
            )
        if max_queued is not None and max_queued < 1:
            raise ConfigError("max_queued must be at least 1; leave it out for no bound.")
        scoped = copy.copy(self)
        scoped.owner, scoped.owner_max_queued = owner, max_queued
        return scoped

    def published(self, *, fresh: bool = False) -> Operation[fleet.FleetConfig]:
        """The workers' policy and runtimes, as of a few seconds ago at most."""
        cached = self._root._published
        if cached and not fresh and time.monotonic() - cached[0] < _FRESH_FOR_S:
            return cached[1]
        found = yield from fleet.published(self.settings)
        if not found.runtimes:  # Jobs may be queued before the first worker has started.
            shipped = load_runtimes(self.settings.runtimes)
            found = replace(found, runtimes={name: each.info for name, each in shipped.items()})
        self._root._published = time.monotonic(), found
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
    def retry_for_s(self) -> float:
        """How long to bear with an outage."""
        return min(OUTAGE_PATIENCE_S, self._at - time.monotonic())
