"""Detects mistakes in the assignment from the whole class's work."""

from collections.abc import Iterable
from contextlib import suppress

from sandpool.grading.assignments.config import FILE_NAME
from sandpool.grading.assignments.model import Assignment
from sandpool.grading.errors import GradingError, some
from sandpool.grading.results import StudentGrade
from sandpool.grading.submissions.files import Files, Ungradable, unpack
from sandpool.grading.submissions.roster import Submission
from sandpool.grading.text import head, one_line, squashed

_MIN_CLASS_SIZE = 5


def check_modules_were_submitted(assignment: Assignment, roster: Iterable[Submission]) -> None:
    """Refuse an import that no student has: a missing library or helper would fail everyone."""
    if len(assignment.modules) < 2 or assignment.config.required_files:
        return
    unseen = list(assignment.modules)
    for submission in roster:
        files = Files()
        with suppress(Ungradable):
            unpack(submission.entries, files)
        names = [squashed(part) for path in files.contents for part in path.split("/")]
        stems = {path: squashed(path.removesuffix(".py").partition("/")[0]) for path in unseen}
        unseen = [path for path in unseen if not any(n.startswith(stems[path]) for n in names)]
        if not unseen:
            return
    raise GradingError(
        f"The tests import {some(unseen)}, which no submission has. Put a helper beside the tests; "
        f"for a library, set `runtime` in {FILE_NAME}; or name the files that students write in "
        "`required_files` there."
    )


def class_warnings(students: list[StudentGrade]) -> list[str]:
    graded = [student.tests for student in students if student.status == "graded"]
    columns = zip(*graded, strict=True) if len(graded) >= _MIN_CLASS_SIZE else ()
    unmet = [tests[0].name for tests in columns if all(t.verdict != "passed" for t in tests)]
    found = [f"Nobody passed {some(unmet)}; check that the tests are right."] if unmet else []
    faults = (test for student in students for test in student.tests if test.verdict == "fault")
    if crash := next((test for test in faults if test.checker_notes), None):
        notes = one_line(head(crash.checker_notes, 8, 400).replace("\n", " "))
        found.append(f"The checker failed in the test {crash.name}: {notes}")
    return found
