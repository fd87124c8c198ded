"""Locks the output folder, writes the reports into it, and sums them up."""

import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandpool.evals.state import try_lock
from sandpool.formatting import counted
from sandpool.grading.errors import GradingError
from sandpool.grading.reports import feedback
from sandpool.grading.reports.html import report_html
from sandpool.grading.reports.table import grades_csv
from sandpool.grading.results import ClassGrades
from sandpool.grading.runner import state
from sandpool.grading.text import number

GRADES, RESULTS, REPORT = "grades.csv", "results.json", "report.html"
GRADEBOOK = "filled-gradebook.csv"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create and lock the folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        if not try_lock(descriptor):
            raise GradingError(
                f"Another run is grading into {folder}; wait for it, or choose another --out."
            )
        _check_ours(folder)
        yield
    finally:
        os.close(descriptor)


def write_reports(folder: Path, grades: ClassGrades, gradebook: bytes | None) -> None:
    """Write every report, and remove the stale ones of an earlier run."""
    contents = {s.feedback_file: feedback.feedback(s, grades).encode() for s in grades.students}
    contents[GRADES] = grades_csv(grades)
    contents[RESULTS] = grades.model_dump_json(indent=1).encode() + b"\n"
    contents[REPORT] = report_html(grades).encode()
    contents |= {GRADEBOOK: gradebook} if gradebook else {}
    try:
        (folder / feedback.FOLDER).mkdir(exist_ok=True)
        for name in _written_before(folder) - contents.keys():
            (folder / name).unlink(missing_ok=True)
        for name, data in contents.items():
            draft = folder / ".draft"
            draft.write_bytes(data)
            draft.replace(folder / name)
    except OSError as error:
        raise _unwritable(folder, error) from None


def summary(grades: ClassGrades, folder: Path, *, filled_gradebook: bool) -> Iterator[str]:
    """The lines that `sandpool grade` ends with."""
    students, reused = grades.students, grades.tests_reused
    scores = [student.score for student in students if student.score is not None]
    graded = f"{grades.title}: graded {len(scores)} of {counted(len(students), 'submission')}"
    if scores:
        median = number(statistics.median(scores))
        graded += f"; the median is {median} of {number(grades.max_score)}"
    yield f"{graded}."
    kept = f", and kept {counted(reused, 'earlier result')}" if reused else ""
    limit = f"{number(grades.timeout_s)} s of CPU time each"
    yield f"Ran {counted(grades.tests_run, 'test')} with {limit}{kept}."
    ungraded = [student for student in students if student.score is None]
    for heading, items in {
        "Not graded": [" ".join([f"{s.student}:", s.reason, *s.notes]) for s in ungraded],
        "Did not submit": [absentee.student for absentee in grades.not_submitted],
        "Warnings": grades.warnings,
    }.items():
        if items:
            yield from ["", f"{heading} ({len(items)}):", *(f"  {item}" for item in items)]
    names = [REPORT, GRADES, RESULTS, f"{feedback.FOLDER}/"] + [GRADEBOOK] * filled_gradebook
    yield from ["", f"In {folder}: {', '.join(names)}"]


def _written_before(folder: Path) -> set[str]:
    try:
        students = ClassGrades.model_validate_json((folder / RESULTS).read_bytes()).students
    except (OSError, ValueError):
        students = []
    present = {f"{feedback.FOLDER}/{path.name}" for path in (folder / feedback.FOLDER).iterdir()}
    return {GRADEBOOK} | (present & {student.feedback_file for student in students})


def _check_ours(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise GradingError(f"Cannot write to {folder}; choose another --out.")
    if not (folder / state.FILE_NAME).exists():
        for name in (GRADES, RESULTS, REPORT, GRADEBOOK, feedback.FOLDER):
            if (folder / name).exists():
                raise GradingError(
                    f"{folder / name} would be overwritten, and no earlier run left its state "
                    "there; remove it, or choose another --out."
                )


def _unwritable(folder: Path, error: OSError) -> GradingError:
    return GradingError(f"Cannot write to {folder} ({error.strerror}); choose another --out.")
