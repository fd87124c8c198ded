"""The step for CPU-heavy work, which an async connection moves off its event loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from sandpool.store.commands import Blocking, Command, Operation, T


@dataclass(frozen=True, slots=True)
class Computation(Blocking):
    """Call a function that uses much CPU time for `owner`."""

    owner: str = ""


def offloaded(steps: Operation[T], owner: str) -> Operation[T]:
    """`steps`, with all the code between one step and the next run as a `Computation`."""
    resume: Callable[[Any], Command] = steps.send
    outcome: Any = None
    while True:
        step = yield Computation(partial(_advance, resume, outcome), owner=owner)
        if isinstance(step, StopIteration):
            return step.value  # type: ignore[no-any-return]
        try:
            resume, outcome = steps.send, (yield step)
        except Exception as error:
            resume, outcome = steps.throw, error


def _advance(resume: Callable[[Any], Command], outcome: Any) -> Command | StopIteration:
    try:
        return resume(outcome)
    except StopIteration as end:  # It cannot be raised through a future.
        return end
