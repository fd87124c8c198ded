"""The I/O commands that store operations yield, so that sync and async code share all logic.

An `Operation` is a generator. A connection performs each `Command` that it yields, and sends the
reply, or throws the error, back in.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_Yielded = TypeVar("_Yielded")


@dataclass(frozen=True, slots=True)
class ScriptCall:
    """Run `ops.<operation>` as a Lua script, which reads each argument as `args.<name>`."""

    operation: str
    args: Mapping[str, Any]
    """Each is a str, bytes, int or bool, a list of those, or a list of dicts with equal keys."""
    encoded: list[str | bytes | int]
    """A header such as `id ids:2 leases:3:id,lease`, then the values in the order that it gives."""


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
    """It may block indefinitely, so async code runs it on a dedicated thread."""


@dataclass(frozen=True, slots=True)
class Computation(Blocking):
    """Call a CPU-heavy function. Async code runs it on the thread for `owner`."""

    owner: str = ""


@dataclass(frozen=True, slots=True)
class Pause:
    """Sleep."""

    seconds: float


Command = ScriptCall | ReadStream | ReadInfo | Blocking | Pause
Operation = Generator[Command, Any, T]


def call(operation: str, /, **args: Any) -> Operation[Any]:
    return (yield script_call(operation, **args))


def script_call(operation: str, /, **args: Any) -> ScriptCall:
    header, values = [], []
    for name, value in args.items():
        if not isinstance(value, list):
            header.append(name)
            values.append(value)
        elif value and isinstance(value[0], dict):
            header.append(f"{name}:{len(value)}:{','.join(value[0])}")
            values += [item[field] for item in value for field in value[0]]
        else:
            header.append(f"{name}:{len(value)}")
            values += value
    return ScriptCall(operation, args, [" ".join(header), *map(_encode, values)])


def _encode(value: str | bytes | int) -> str | bytes | int:
    if isinstance(value, str) and not value.isascii():
        # UTF-8 has no lone surrogates, so they are escaped. An id with one then finds nothing.
        return value.encode(errors="backslashreplace")
    return int(value) if isinstance(value, bool) else value


def as_fields(pairs: list[Any]) -> dict[str, Any]:
    """A dict from a script's flat list of names and values. Bytes become text."""
    items = [item.decode() if isinstance(item, bytes) else item for item in pairs]
    return dict(zip(items[::2], items[1::2], strict=True))


def blocking(function: Callable[[], T]) -> Operation[T]:
    return _perform(Blocking(function))


def intercept(
    operation: Operation[T],
    handle: Callable[[Command], Generator[_Yielded, Any, Any]],
    advance: Callable[[Callable[[], Any]], Generator[_Yielded, Any, Any]] | None = None,
) -> Generator[_Yielded, Any, T]:
    """Run `operation`, answering each command with what `handle(command)` returns or raises.

    If given, `advance` calls each stretch of the operation's own code.
    """
    resume: Callable[[Any], Command] = operation.send
    outcome: Any = None
    while True:
        stretch = partial(_next_command, resume, outcome)
        command = (yield from advance(stretch)) if advance else stretch()
        if isinstance(command, StopIteration):
            return command.value  # type: ignore[no-any-return]
        try:
            resume, outcome = operation.send, (yield from handle(command))
        except Exception as error:
            resume, outcome = operation.throw, error


def offloaded(operation: Operation[T], owner: str) -> Operation[T]:
    """`operation`, with all its code between one command and the next run as a `Computation`."""
    return intercept(operation, _perform, lambda code: _perform(Computation(code, owner=owner)))


def _perform(command: Command) -> Operation[Any]:
    return (yield command)


def _next_command(resume: Callable[[Any], Command], outcome: Any) -> Command | StopIteration:
    try:
        return resume(outcome)
    except StopIteration as end:  # It cannot be raised through a future.
        return end.with_traceback(None)  # Or a reference cycle would keep the result alive.
