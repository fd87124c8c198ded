"""Operations as generators that yield their I/O, so that sync and async code share all logic.

`connection.py` carries the steps out, sending each one's outcome, or error, back in.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Argument = str | bytes | int


@dataclass(frozen=True, slots=True)
class ScriptCall:
    """Run one operation of the Lua script."""

    operation: str
    args: tuple[Argument, ...]
    owner: str = ""
    """Whose records it may see, or nothing for everybody's. The connection fills it in."""


@dataclass(frozen=True, slots=True)
class ReadStream:
    """Read up to `count` entries that follow `after`, waiting at most `wait_s` for the first."""

    key: str
    after: bytes
    count: int
    wait_s: float
    others: tuple[tuple[str, bytes], ...] = ()
    """Further streams to read in the same call, each with its own `after`."""


@dataclass(frozen=True, slots=True)
class ReadInfo:
    """Read a section of Redis's INFO."""

    section: str


@dataclass(frozen=True, slots=True)
class Blocking:
    """Call a function that may wait for a disk or a name server."""

    function: Callable[[], Any]
    open_ended: bool = False
    """It lasts as long as somebody else likes, so it must not take a thread that others share."""


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


Command = ScriptCall | ReadStream | ReadInfo | Blocking | Pause
Operation = Generator[Command, Any, T]


def call(operation: str, *args: Argument) -> Operation[Any]:
    return (yield ScriptCall(operation, tuple(map(_sendable, args))))


def _sendable(argument: Argument) -> Argument:
    """UTF-8 has no lone surrogates, so one is sent as its escape. An id with one finds nothing."""
    if isinstance(argument, str) and not argument.isascii():
        return argument.encode(errors="backslashreplace")
    return argument


def blocking(function: Callable[[], T]) -> Operation[T]:
    outcome: T = yield Blocking(function)
    return outcome


def as_text(pairs: list[bytes]) -> dict[str, str]:
    """A hash, from the flat list that a script returns."""
    return {
        name.decode(): value.decode() for name, value in zip(pairs[::2], pairs[1::2], strict=True)
    }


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
