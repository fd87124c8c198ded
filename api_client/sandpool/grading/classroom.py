"""`grade`: reads the inputs, runs the tests and writes the reports."""

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sandpool import Client
from sandpool.discovery import connect
from sandpool.formatting import MIB, size_text
from sandpool.grading.assignments.config import FILE_NAME
from sandpool.grading.assignments.loader import load_assignment
from sandpool.grading.assignments.model import AnyTest, Assignment, IoTest
from sandpool.grading.errors import GradingError
from sandpool.grading.reports import feedback, folder
from sandpool.grading.reports.gradebooks import Gradebook, Person, read_gradebook
from sandpool.grading.reports.matcher import match
from sandpool.grading.results import (
    Absentee,
    AssignmentTest,
    ClassGrades,
    GradingProgress,
)
from sandpool.grading.runner import diagnostics, reference
from sandpool.grading.runner.discovery import with_listed_tests
from sandpool.grading.runner.grader import Grader
from sandpool.grading.runner.state import ResultCache, open_state
from sandpool.grading.runner.tasks import T, Task, run_tasks
from sandpool.grading.runner.test_runner import CONTAINER_LIMITS, TestRunner
from sandpool.grading.submissions.programs import Runtimes
from sandpool.grading.submissions.roster import Submission, open_submissions
from sandpool.grading.text import head
from sandpool.models.paths import local_path

StrPath = str | os.PathLike[str]
OnProgress = Callable[[GradingProgress], None]

MAX_GRADEBOOK_BYTES = 16 * MIB


def grade(
    assignment: StrPath,
    submissions: StrPath,
    out: StrPath,
    *,
    timeout_s: float | None = None,
    gradebook: StrPath | None = None,
    gradebook_column: str | None = None,
    fresh: bool = False,
    client: Client | None = None,
    on_progress: OnProgress | None = None,
) -> ClassGrades:
    """Grade every submission, write the reports into the folder `out`, and return the grades.

    Results that an earlier call left in `out` are used again, unless `fresh` is set. Without a
    `client`, this uses SANDPOOL_REDIS_URL, else `sandpool up`, else a stack of its own.

    Raises `GradingError` if an input cannot be used. A student's files never cause that.
    """
    grading = Grading(
        local_path(assignment, GradingError),
        local_path(submissions, GradingError),
        local_path(out, GradingError),
        timeout_s=timeout_s,
        gradebook=None if gradebook is None else local_path(gradebook, GradingError),
        gradebook_column=gradebook_column,
        fresh=fresh,
    )
    return grading.run(connect(client), on_progress or (lambda _: None))


@dataclass(frozen=True)
class Grading:
    """The arguments of `grade`. The command runs it with a client of its own choice."""

    assignment: Path
    submissions: Path
    out: Path
    timeout_s: float | None
    gradebook: Path | None
    gradebook_column: str | None
    fresh: bool

    def run(
        self, connection: AbstractContextManager[Client], on_progress: OnProgress
    ) -> ClassGrades:
        """Enters `connection` only after reading the inputs, so bad input fails quickly."""
        paths = [path.resolve() for path in (self.assignment, self.submissions, self.out)]
        if len(set(paths)) < len(paths):
            raise GradingError("The assignment, the submissions and --out need different paths.")
        skip = {*paths, *([self.gradebook.resolve()] if self.gradebook else [])}
        loaded = load_assignment(self.assignment, timeout_s=self.timeout_s, skip=skip)
        book = _gradebook(self.gradebook, loaded.title, self.gradebook_column)
        with ExitStack() as cleanup:
            roster = cleanup.enter_context(open_submissions(self.submissions, skip))
            cleanup.enter_context(folder.locked(self.out))
            state = cleanup.enter_context(open_state(self.out, fresh=self.fresh))
            with connection as client:
                grades = _Run(client, state, on_progress).grades(loaded, roster)
            grades, filled = _with_gradebook(grades, roster, book) if book else (grades, None)
            folder.write_reports(self.out, grades, filled)
        return grades


def _gradebook(path: Path | None, title: str, column: str | None) -> Gradebook | None:
    if path is None:
        if column is not None:
            raise GradingError("--gradebook-column needs a gradebook; give --gradebook FILE too.")
        return None
    try:
        with path.open("rb") as file:
            data = file.read(MAX_GRADEBOOK_BYTES + 1)
    except OSError as error:
        raise GradingError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    if len(data) > MAX_GRADEBOOK_BYTES:
        raise GradingError(f"{path} is over {size_text(MAX_GRADEBOOK_BYTES)}; export fewer rows.")
    return read_gradebook(data, title, column)


class _Run:
    """The stages that need the queue: listing tests, timing solutions and grading."""

    def __init__(self, client: Client, state: ResultCache, on_progress: OnProgress) -> None:
        self._client = client
        self._state = state
        self._on_progress = on_progress
        self._runtimes = client.runtimes()

    def grades(self, assignment: Assignment, roster: list[Submission]) -> ClassGrades:
        runtimes, state = self._runtimes, self._state
        _check_runtime(assignment, runtimes)
        checker = reference.checker_of(assignment, runtimes)
        if assignment.suite:
            (assignment,) = self._run_stage("listing", [with_listed_tests(assignment, state)])
            diagnostics.check_modules_were_submitted(assignment, roster)
        if assignment.timing:
            timed = self._run_stage(
                "timing", reference.timing_tasks(assignment, checker, runtimes, state)
            )
            assignment = reference.with_derived_limit(assignment, timed)
        runner = TestRunner(assignment, checker, runtimes, state)
        grader = Grader(assignment, runner, runtimes)
        students = self._run_stage("grading", [grader.grade(submission) for submission in roster])
        names = feedback.file_names((student.student, student.id) for student in students)
        return ClassGrades(
            title=assignment.title,
            max_score=round(math.fsum(test.points for test in assignment.tests), 6),
            timeout_s=assignment.timeout_s,
            tests=[_public_test(test) for test in assignment.tests],
            students=[s.model_copy(update={"feedback_file": next(names)}) for s in students],
            warnings=assignment.warnings + diagnostics.class_warnings(students),
            tests_run=runner.tests_run,
            tests_reused=runner.tests_reused,
        )

    def _run_stage(
        self, stage: Literal["listing", "timing", "grading"], tasks: list[Task[T]]
    ) -> list[T]:
        def report(done: int, waiting: str) -> None:
            progress = GradingProgress(stage=stage, done=done, total=len(tasks), waiting=waiting)
            self._on_progress(progress)

        return run_tasks(self._client, tasks, report)


def _check_runtime(assignment: Assignment, runtimes: Runtimes) -> None:
    """Report a bad runtime or limit once, instead of blaming each student for it."""
    name = assignment.suite.runtime if assignment.suite else assignment.config.runtime
    if name is not None and name not in runtimes:
        raise GradingError(
            f"There is no runtime {name!r}; set `runtime` in {FILE_NAME} to one of "
            f"{', '.join(runtimes)}."
        )
    if name and assignment.suite and not runtimes[name].source.endswith(".py"):
        raise GradingError(
            f"Unit tests need Python, not {name!r}; change `runtime` in {FILE_NAME}."
        )
    ceilings = [runtimes[name].ceilings] if name else [each.ceilings for each in runtimes.values()]
    for key in sorted({*CONTAINER_LIMITS, "timeout_s"}):
        given, most = getattr(assignment.config, key), max(getattr(c, key) for c in ceilings)
        if given is not None and given > most:
            raise GradingError(f"`{key}` is {given:g}, over the workers' {most:g}; lower it.")


def _public_test(test: AnyTest) -> AssignmentTest:
    start = test.stdin.read(4096).decode(errors="replace") if isinstance(test, IoTest) else ""
    shown = head(start, 12, 600)
    return AssignmentTest(name=test.name, points=test.points, hidden=test.hidden, input=shown)


def _with_gradebook(
    grades: ClassGrades, roster: list[Submission], book: Gradebook
) -> tuple[ClassGrades, bytes]:
    """The grades with the gradebook's names, lateness and absentees, and the filled file."""
    matches = match(roster, book)
    students = []
    scores: dict[Person, float] = {}
    for student, submission, people in zip(grades.students, roster, matches.rows, strict=True):
        scores |= {} if student.score is None else dict.fromkeys(people, student.score)
        known = {"late": student.late or any(person.late for person in people)}
        name = people[0].name if submission.origin == "canvas" and len(people) == 1 else ""
        students.append(student.model_copy(update={**known, "student": name or student.student}))
    filled = book.filled(scores, grades.max_score)
    changes = {
        "students": students,
        "not_submitted": [Absentee(student=p.name or p.id, id=p.id) for p in matches.absent],
        "warnings": grades.warnings + matches.warnings + book.warnings,
    }
    return grades.model_copy(update=changes), filled
