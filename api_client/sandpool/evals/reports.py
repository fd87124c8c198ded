"""What a caller learns, during an eval and after it."""

from dataclasses import dataclass
from pathlib import Path

TaskId = str | int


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
