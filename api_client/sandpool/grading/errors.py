"""The exception for bad grading input, and a helper for its messages."""

from collections.abc import Iterable

from sandpool import SandpoolError


class GradingError(SandpoolError):
    """The assignment, the download, the gradebook or the output folder cannot be used."""


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few of many names, for a message."""
    listed = [name[:80] for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
