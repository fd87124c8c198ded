"""The progress and the result of an eval, and the pass@k estimator."""

from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from math import comb
from pathlib import Path

TaskId = str | int
PASSED, TIMED_OUT = "passed", "timed out"


@dataclass(frozen=True)
class TaskScore:
    """How one problem's samples fared."""

    samples: int
    passed: int


@dataclass(frozen=True)
class EvalProgress:
    """How far an eval has come, counting what an earlier run left."""

    total: int
    done: int
    passed: int
    waiting: str = ""
    """Why none of its jobs is running, if that is so."""


@dataclass(frozen=True)
class EvalResult:
    """The figures of an eval in which every sample got a verdict."""

    pass_at_k: dict[str, float]
    """Such as `{"pass@1": 0.4}`, averaged over the problems in `tasks`."""
    tasks: dict[TaskId, TaskScore]
    """Each problem that has samples, by its id in the problems file."""
    unattempted: list[TaskId]
    """The problems without a sample. They count in no figure."""
    omitted_k: list[int]
    """Each k that some problem has too few samples for."""
    timed_out: int
    results_path: Path

    @property
    def samples(self) -> int:
        """How many samples were scored."""
        return sum(task.samples for task in self.tasks.values())

    @property
    def passed(self) -> int:
        """How many of them passed."""
        return sum(task.passed for task in self.tasks.values())


def pass_at_k(tasks: Collection[TaskScore], k: int) -> float:
    """The unbiased estimate (Chen et al., 2021), averaged over tasks with k or more samples."""
    # Exact until the last step, so the figure does not depend on the order of the tasks.
    misses = (Fraction(comb(t.samples - t.passed, k), comb(t.samples, k)) for t in tasks)
    return float(1 - sum(misses) / len(tasks))
