"""The progress display of `sandpool eval`, on stderr."""

import os
import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sandpool.cli.terminal import note
from sandpool.evals import EvalProgress

_LINE_EVERY_S = 10


class EvalProgressBar:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._waiting = ""
        self._next_line_at = time.monotonic() + _LINE_EVERY_S

    def __call__(self, progress: EvalProgress) -> None:
        gist = "".join(char for char in progress.waiting if not char.isdigit())
        if gist and gist != self._waiting:  # A count that changes needs no new line.
            note(f"Waiting. {progress.waiting}")
        self._waiting = gist
        if self._on_terminal:
            self._draw(progress)
        elif time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _LINE_EVERY_S
            note(f"{progress.done} of {progress.total} samples done, {progress.passed} passed.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.task_ids:
            self._bar.stop()

    def _draw(self, progress: EvalProgress) -> None:
        if not self._bar.task_ids:
            # Starting from what was resumed keeps that out of the estimate of the time left.
            self._bar.add_task("", total=progress.total, completed=progress.done)
            self._bar.start()
        passed = f"{progress.passed} passed"
        self._bar.update(self._bar.task_ids[0], completed=progress.done, description=passed)
