"""The names of Celery's queues, as lua/queue.lua builds them."""

from collections.abc import Iterable
from typing import Final

from sandpool.store.records import JOB_FORMAT

TASK_NAME = "sandpool.run"
TIERS: Final = ("retry", "high", "normal", "low")
"""In the order in which they are served."""


def queue_names(runtimes: Iterable[str]) -> list[str]:
    """Every queue that this release can serve for these runtimes."""
    return [
        f"queue:{version}:{tier}:{runtime}"
        for runtime in runtimes
        for tier in TIERS
        for version in range(1, JOB_FORMAT + 1)
    ]


def parse_queue(name: str) -> tuple[str, str]:
    """A queue's tier and runtime."""
    _, _, tier, runtime = name.split(":")
    return tier, runtime
