"""Renders grades.csv."""

import csv
import io
import re

from sandpool.grading.results import ClassGrades, StudentGrade
from sandpool.grading.text import number, one_line

COLUMNS = ("student", "id", "score", "max_score", "late", "note")


def grades_csv(grades: ClassGrades) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    names = [f"test {test.name}" if test.name in COLUMNS else test.name for test in grades.tests]
    writer.writerow([*COLUMNS, *map(as_text, names)])
    writer.writerows(_row(student, grades) for student in grades.students)
    # Without a byte order mark, Excel misreads every accent.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def as_text(cell: str) -> str:
    """Escape formulas with `'`, also after a `;` that a spreadsheet may take as the separator."""
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""", r"\1'", one_line(cell))


def _row(student: StudentGrade, grades: ClassGrades) -> list[str]:
    scores = [test.score for test in student.tests] or [None] * len(grades.tests)
    flag = [f"NOT GRADED: {student.reason}"] if student.score is None else []
    return [
        as_text(student.student),
        as_text(student.id),
        _cell(student.score),
        number(grades.max_score),
        "yes" if student.late else "no",
        as_text(" ".join(flag + student.notes)),
        *map(_cell, scores),
    ]


def _cell(score: float | None) -> str:
    return "" if score is None else number(score)
