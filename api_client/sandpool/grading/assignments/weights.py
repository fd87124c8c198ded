"""Decides which tests are hidden, and how many points each is worth."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from sandpool.grading.assignments.config import FILE_NAME, AssignmentConfig, matches
from sandpool.grading.assignments.model import IoTest, UnitTest
from sandpool.grading.errors import GradingError, some

MAX_TESTS = 10_000
T = TypeVar("T", IoTest, UnitTest)

_LOOKS_HIDDEN = re.compile(r"(?i:(^|/)secret/)|((?<![a-z])hidden|Hidden|HIDDEN)(?![a-z])")


def looks_hidden(path: str) -> bool:
    return _LOOKS_HIDDEN.search(path) is not None


def weighted(tests: Sequence[T], config: AssignmentConfig) -> list[T]:
    """Set `hidden` and `points`. Hidden tests go last, since a run can see earlier ones' traces."""
    if len(tests) > MAX_TESTS:
        raise GradingError(f"{len(tests)} tests are over the limit of {MAX_TESTS}; use fewer.")
    _check_patterns(tests, config)
    marked = [replace(t, hidden=_is_hidden(t, config), points=_points(t, config)) for t in tests]
    return sorted(marked, key=lambda test: test.hidden)


def _check_patterns(tests: Sequence[T], config: AssignmentConfig) -> None:
    """Refuse a pattern that matches nothing: a typo could expose a test or change scores."""
    for key, patterns in (("hidden", config.hidden or []), ("points", list(config.points))):
        for pattern in patterns:
            if not any(matches(pattern, test.aliases) for test in tests):
                raise GradingError(
                    f"In {FILE_NAME}, {pattern[:80]!r} under `{key}` matches no test; the tests "
                    f"are {some(test.name for test in tests)}."
                )


def _is_hidden(test: T, config: AssignmentConfig) -> bool:
    if config.hidden is not None:
        return any(matches(pattern, test.aliases) for pattern in config.hidden)
    return looks_hidden(test.name if isinstance(test, IoTest) else f"{test.file}::{test.function}")


def _points(test: T, config: AssignmentConfig) -> float:
    """The most specific pattern wins, since TOML keys have no order."""
    found = [pattern for pattern in config.points if matches(pattern, test.aliases)]
    best = max(found, key=lambda pattern: _precision(pattern, test), default=None)
    return 1 if best is None else config.points[best]


def _precision(pattern: str, test: T) -> tuple[bool, int, str]:
    own_name = test.name.rpartition("/" if isinstance(test, IoTest) else "::")[2]
    names_the_test = pattern.removesuffix(".in").endswith((own_name, own_name.partition("[")[0]))
    return names_the_test, len(pattern.replace("*", "")), pattern
