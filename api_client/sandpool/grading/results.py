"""A class's grades. results.json is `ClassGrades`, so a change here is a change of format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal[
    "passed", "wrong", "error", "compile_error", "timeout", "memory_limit", "output_limit", "fault"
]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Outcome(_Frozen):
    """What one program did in one test. Only staff see the details of a hidden test."""

    verdict: Verdict
    """`fault` means that sandpool or the checker failed, not the program."""
    message: str = ""
    diff: str = ""
    """Lines that start with `-` were expected, and those with `+` were printed."""
    detail: str = ""
    """A traceback, the compiler's messages, or the end of standard error."""
    checker_notes: str = ""
    """For staff alone, whether or not the test is hidden."""
    cpu_s: float = 0


class GradedTest(Outcome):
    """One student's result in one test."""

    name: str
    score: float | None
    """None after a fault."""


class AssignmentTest(_Frozen):
    """A test of the assignment, apart from any student's result."""

    name: str
    points: float
    hidden: bool
    input: str = ""
    """The start of its standard input."""


class StudentGrade(_Frozen):
    """One submission's result."""

    student: str
    id: str = ""
    """Canvas's user id or Moodle's participant number."""
    late: bool = False
    status: Literal["graded", "ungradable", "fault"]
    score: float | None = None
    """None unless the status is `graded`."""
    reason: str = ""
    """Why there is no score."""
    notes: list[str] = []
    """What was renamed, converted or left out."""
    runtime: str | None = None
    feedback_file: str = ""
    """Relative to the output folder."""
    tests: list[GradedTest] = []
    """In the assignment's order. Empty if the submission is ungradable."""


class Absentee(_Frozen):
    """Somebody in the gradebook for whom there is no submission."""

    student: str
    id: str


class ClassGrades(_Frozen):
    """Everything that one run of `grade` found."""

    format_version: Literal[1] = 1
    title: str
    max_score: float
    timeout_s: float
    """Each test's limit of CPU time."""
    tests: list[AssignmentTest]
    students: list[StudentGrade]
    not_submitted: list[Absentee] = []
    """Known only from a gradebook."""
    warnings: list[str] = []
    tests_run: int = 0
    tests_reused: int = 0
    """Results that an earlier run had left in the output folder."""


class GradingProgress(_Frozen):
    """How far `grade` has come."""

    stage: Literal["listing", "timing", "grading"]
    """Listing unit tests, timing a package's accepted solutions, or grading students."""
    done: int
    total: int
    waiting: str = ""
    """Why nothing is running, if that is so."""
