"""The data model of an assignment, for all formats."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from sandpool import Compare
from sandpool.grading.assignments.config import AssignmentConfig

Framework = Literal["unittest", "pytest"]
DEFAULT_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class StaffFile:
    """A file of the assignment. One that is on disk stays there, and is hashed once."""

    source: Path | bytes

    def open(self) -> io.BytesIO | io.BufferedReader:
        return io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")

    def read(self, most_bytes: int | None = None) -> bytes:
        with self.open() as file:
            return file.read(most_bytes)

    @property
    def size_bytes(self) -> int:
        return len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size

    @cached_property
    def digest(self) -> str:
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


Tree = Mapping[str, StaffFile]


@dataclass(frozen=True)
class StaffProgram:
    """A checker or an accepted solution."""

    name: str
    files: Tree


@dataclass(frozen=True)
class IoTest:
    """A test in which the program reads `stdin` and must print `expected`."""

    name: str
    stdin: StaffFile
    expected: StaffFile
    compare: Compare
    """Unused if the assignment has a checker."""
    checker_args: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    files: Tree = field(default_factory=dict)
    hidden: bool = False
    points: float = 1

    @property
    def aliases(self) -> list[str]:
        """What a pattern in assignment.toml may match: the name, or any part of its path."""
        parts = self.name.split("/")
        folders = ["/".join(parts[:end]) for end in range(1, len(parts))]
        return [self.name, f"{self.name}.in", *folders, *parts]


@dataclass(frozen=True)
class UnitTest:
    """One test function, with one set of parameters."""

    name: str
    file: str
    id: str
    """Within the file, such as `TestMean::test_empty[1]`."""
    position: tuple[int, int] = (0, 1)
    """Which of its function's parameter sets it is, and of how many."""
    files: Tree = field(default_factory=dict)
    """The assignment's files that it needs."""
    hidden: bool = False
    points: float = 1

    @property
    def function(self) -> str:
        return self.id.partition("[")[0]

    @property
    def aliases(self) -> list[str]:
        ids = [self.id, self.function]
        own = [self.id.removeprefix(self.function.rpartition("::")[0] + "::")]
        parts = [*self.function.split("::"), *self.file.split("/")]
        return [*ids, *own, *parts, self.file, *(f"{self.file}::{each}" for each in ids)]


AnyTest = IoTest | UnitTest


@dataclass(frozen=True)
class Suite:
    """Unit tests that have yet to be listed."""

    framework: Framework
    runtime: str
    test_files: list[str]
    tree: Tree


@dataclass(frozen=True)
class Timing:
    """The solutions and factors from which a Kattis package derives its time limit."""

    solutions: list[StaffProgram]
    multiplier: float
    resolution_s: float


@dataclass(frozen=True)
class Assignment:
    """The tests, with everything needed to run and score them."""

    title: str
    config: AssignmentConfig
    tests: list[AnyTest] = field(default_factory=list)
    """Visible ones first."""
    suite: Suite | None = None
    timing: Timing | None = None
    checker: StaffProgram | None = None
    support: Tree = field(default_factory=dict)
    """Placed beside every submission."""
    modules: list[str] = field(default_factory=list)
    """The student's files that unit tests import."""
    warnings: list[str] = field(default_factory=list)

    @property
    def timeout_s(self) -> float:
        return self.config.timeout_s or DEFAULT_TIMEOUT_S
