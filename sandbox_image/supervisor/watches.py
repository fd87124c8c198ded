"""Watches over a run for the limits at which the kernel does not stop it, or keeps no count."""

from __future__ import annotations

import os
import time

from supervisor.meters import Meters

_SLACK_BYTES = 4 * 1024 * 1024
_THRASHING_FAULTS = 500
_GUEST_EVERY_S = 0.05


class HostWatch:
    """When memory fills slowly, Linux kills nothing. It drops and rereads the program's code."""

    def __init__(self, meters: Meters) -> None:
        self._meters = meters
        self._kills = meters.memory_kills()
        self._refusals = meters.refused_forks()
        self._faults_when_full: int | None = None

    def out_of_memory(self) -> bool:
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
        return {
            "memory_kills": self._meters.memory_kills() - self._kills,
            "refused_forks": self._meters.refused_forks() - self._refusals,
        }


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
