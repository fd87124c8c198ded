"""Watches over a run for the limits at which the kernel does not stop it, or keeps no count."""

from __future__ import annotations

import os
import time

from supervisor.meters import Meters

_SLACK_BYTES = 4 * 1024 * 1024
_THRASHING_FAULTS = 500
_GUEST_EVERY_S = 0.05
# About a second's worth. An OOM kill at our own limit follows a hit of that limit at once.
_CHECKS_FROM_HIT_TO_KILL = 50


class HostWatch:
    """Watches a run's memory through its cgroup.

    It tells the OOM kills at the run's own limit from those of the host or a parent cgroup, and
    notices thrashing: near the limit, Linux may keep rereading the code and kill nothing.
    """

    def __init__(self, meters: Meters) -> None:
        self._meters = meters
        self._kills = meters.memory_kills()
        self._hits = meters.memory_limit_hits()
        self._checks_since_hit = _CHECKS_FROM_HIT_TO_KILL
        self._own_kills = self._host_kills = 0
        self._refusals = meters.refused_forks()
        self._faults_when_full: int | None = None

    def out_of_memory(self) -> bool:
        self._attribute_kills()
        if not self._meters.memory_is_full(_SLACK_BYTES):
            self._faults_when_full = None
            return False
        faults = self._meters.major_faults()
        if self._faults_when_full is None:
            self._faults_when_full = faults
        return faults - self._faults_when_full > _THRASHING_FAULTS

    def main_process_ended(self) -> None:
        pass

    def counts(self) -> dict[str, int]:
        self._attribute_kills()
        return {
            "memory_kills": self._own_kills,
            "host_memory_kills": self._host_kills,
            "refused_forks": self._meters.refused_forks() - self._refusals,
        }

    def _attribute_kills(self) -> None:
        # In this order, so that the hit which led to a kill is never read too early.
        kills, hits = self._meters.memory_kills(), self._meters.memory_limit_hits()
        self._checks_since_hit = 0 if hits > self._hits else self._checks_since_hit + 1
        new_kills, self._kills, self._hits = kills - self._kills, kills, hits
        if not new_kills:
            return
        recent_hit = self._checks_since_hit < _CHECKS_FROM_HIT_TO_KILL
        if recent_hit or self._meters.hides_memory_limit_hits():
            self._own_kills += new_kills
        else:
            self._host_kills += new_kills


class GuestWatch:
    """gVisor shows no cgroup, but its /proc describes this sandbox alone."""

    def __init__(self, limits: dict[str, int]) -> None:
        self._most_bytes = _used_bytes() + limits["memory_bytes"] + _SLACK_BYTES
        self._most_tasks = limits["processes"]
        self._at_task_limit = False
        self._looked = time.monotonic()

    def out_of_memory(self) -> bool:
        if time.monotonic() - self._looked < _GUEST_EVERY_S:
            return False
        self._looked = time.monotonic()
        self._at_task_limit |= _tasks() >= self._most_tasks > 1
        return _used_bytes() > self._most_bytes

    def main_process_ended(self) -> None:
        self._at_task_limit |= _tasks() + 1 >= self._most_tasks > 1

    def counts(self) -> dict[str, int]:
        return {"memory_kills": 0, "refused_forks": int(self._at_task_limit)}


def _used_bytes() -> int:
    """Without the file cache, apart from the files of a tmpfs, which gVisor counts as anonymous."""
    with open("/proc/meminfo", "rb") as file:
        words = file.read().split()
    return 1024 * int(words[words.index(b"AnonPages:") + 1])


def _tasks() -> int:
    """Processes and threads, other than this one."""
    count = -1
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            count += len(os.listdir(f"/proc/{pid}/task"))
        except OSError:
            continue
    return count
