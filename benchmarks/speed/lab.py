"""What every measurement works with, and how it reports."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.installation import Installation
from benchmarks.machine import busy_s
from benchmarks.speed.peers import DockerRun, Packages
from sandpool import Client

_QUIET_FOR_S = 0.1
_QUIET_WITHIN_S = 3


@dataclass
class Lab:
    site: Installation
    docker: DockerRun
    packages: Packages
    folder: Path
    share: float
    """Of the usual number of rounds."""
    chart: Path | None

    @property
    def client(self) -> Client:
        return self.site.client

    def rounds(self, usual: int) -> int:
        return max(2, round(usual * self.share))


class Row(NamedTuple):
    work: str
    sandpool: str
    peers: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


def settle() -> None:
    """Wait until the machine is idle: the pool has refilled, and used containers are gone."""
    deadline = time.monotonic() + _QUIET_WITHIN_S
    while time.monotonic() < deadline:
        before = busy_s()
        time.sleep(_QUIET_FOR_S)
        if busy_s() - before < _QUIET_FOR_S / 4:
            return


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def p99(values: Sequence[float]) -> float:
    """By nearest rank, so with fewer than 100 values it is the largest."""
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.01 else 0}f} ms"


def spread(seconds: Sequence[float]) -> str:
    tail = "p99" if len(seconds) >= 100 else "most"
    return f"{ms(statistics.median(seconds))} ({tail} {ms(p99(seconds))})"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 3 else 1}f}\N{MULTIPLICATION SIGN}"
