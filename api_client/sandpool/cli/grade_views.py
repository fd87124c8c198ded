"""The progress display and summary of `sandpool grade`."""

import statistics
from pathlib import Path
from typing import Self

from rich import progress
from rich.console import Console

from sandpool.cli.terminal import note, printable
from sandpool.formatting import counted
from sandpool.grading.reports import feedback, folder
from sandpool.grading.results import ClassGrades, GradingProgress
from sandpool.grading.text import number

_STAGES = {
    "listing": "Listing the tests",
    "timing": "Timing the accepted solutions",
    "grading": "Grading",
}


class GradingProgressBar:
    """A bar on a terminal, and elsewhere a line for each tenth of the way."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[waiting]}", markup=False),
            console=self._console,
            transient=True,
        )
        self._task = self._bar.add_task("", waiting="")
        self._last_line: object = None

    def show(self, now: GradingProgress) -> None:
        stage, waiting = _STAGES[now.stage], now.waiting and f"Waiting. {now.waiting}"
        if self._console.is_interactive:
            self._bar.update(self._task, description=stage, completed=now.done, total=now.total)
            self._bar.update(self._task, waiting=printable(waiting))
            self._bar.start()
            return
        line = stage, 10 * now.done // now.total, waiting.translate(dict.fromkeys(b"0123456789"))
        if line != self._last_line:
            note(f"{stage}: {now.done} of {now.total}. {waiting}".rstrip())
        self._last_line = line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()


def print_summary(grades: ClassGrades, out: Path, *, filled_gradebook: bool) -> None:
    ungraded = [student for student in grades.students if student.score is None]
    lines = [_headline(grades), _effort(grades)]
    lines += _listed(
        "Not graded", [" ".join([f"{s.student}:", s.reason, *s.notes]) for s in ungraded]
    )
    lines += _listed("Did not submit", [absentee.student for absentee in grades.not_submitted])
    lines += _listed("Warnings", grades.warnings)
    names = [folder.REPORT, folder.GRADES, folder.RESULTS, f"{feedback.FOLDER}/"]
    lines += ["", f"In {out}: {', '.join(names + [folder.GRADEBOOK] * filled_gradebook)}"]
    for line in lines:
        print(printable(line))


def _headline(grades: ClassGrades) -> str:
    scores = [student.score for student in grades.students if student.score is not None]
    graded = (
        f"{grades.title}: graded {len(scores)} of {counted(len(grades.students), 'submission')}"
    )
    if not scores:
        return f"{graded}."
    median = number(statistics.median(scores))
    return f"{graded}; the median is {median} of {number(grades.max_score)}."


def _effort(grades: ClassGrades) -> str:
    reused = grades.tests_reused
    kept = f", and kept {counted(reused, 'earlier result')}" if reused else ""
    limit = f"{number(grades.timeout_s)} s of CPU time each"
    return f"Ran {counted(grades.tests_run, 'test')} with {limit}{kept}."


def _listed(heading: str, items: list[str]) -> list[str]:
    return ["", f"{heading} ({len(items)}):", *(f"  {item}" for item in items)] if items else []
