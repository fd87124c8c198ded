"""Locks the output folder, and writes the reports into it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandpool.grading.errors import GradingError
from sandpool.grading.reports import feedback
from sandpool.grading.reports.html import report_html
from sandpool.grading.reports.table import grades_csv
from sandpool.grading.results import ClassGrades
from sandpool.grading.runner import state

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
        _lock(folder, descriptor)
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


def _written_before(folder: Path) -> set[str]:
    try:
        students = ClassGrades.model_validate_json((folder / RESULTS).read_bytes()).students
    except (OSError, ValueError):
        students = []
    present = {f"{feedback.FOLDER}/{path.name}" for path in (folder / feedback.FOLDER).iterdir()}
    return {GRADEBOOK} | (present & {student.feedback_file for student in students})


def _lock(folder: Path, descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise GradingError(
            f"Another run is grading into {folder}; wait for it, or choose another --out."
        ) from None
    except OSError:
        return  # Some network file systems have no locks.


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
