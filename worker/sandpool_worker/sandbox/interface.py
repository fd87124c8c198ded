"""How the rest of the worker uses sandboxes: it opens one, and runs steps in it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sandpool.models.limits import Limits
from sandpool.models.result import ExitInfo, Stream
from sandpool.models.runtime import Runtime
from sandpool_worker.sandbox.link import Link


class EngineError(Exception):
    """The sandbox failed, through no fault of the program."""


class NoRoom(EngineError):
    """A sandbox that would usually fit did not, since others hold the room for now."""


class CheckpointTooLarge(EngineError):
    """The sandbox died while saving what an earlier step, such as a compile, left in it."""


@dataclass(frozen=True)
class LazyBytes:
    """Bytes that are read only as they are sent."""

    size_bytes: int
    chunks: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, data: bytes) -> "LazyBytes":
        return cls(len(data), lambda: [data])


class LiveInput(Protocol):
    """Input that comes while a step runs."""

    def take(self) -> bytes | None:
        """Some of what has come, which may be nothing. None at its end. It does not block."""

    def fileno(self) -> int:
        """A pipe that gets a byte whenever there is more to take."""


@dataclass(frozen=True)
class SessionCall:
    """The part of a step that makes it a session's call. Processes and files outlast it.

    `python` and `shell` take the code as standard input, with a NUL after it. `write` takes the
    files of `sizes` there, one after another. `read` collects `path`, and `list` prints it.
    `reset` kills every process. `exec` runs the step's `argv` in the folder `path`; after a
    session's first step, it may run at the same time as others.
    """

    kind: Literal["python", "shell", "write", "read", "list", "reset", "exec"]
    uncharged_bytes: int
    """The memory, such as that of uploads, which is not charged to the session's code."""
    path: str = ""
    recursive: bool = True
    sizes: Mapping[str, int] = field(default_factory=dict)
    root: str = "/workspace"
    """What the paths of a transfer are relative to."""


@dataclass(frozen=True)
class Side:
    """The part of a step that makes it one side of a dialogue with a step in another sandbox."""

    role: Literal["program", "checker"]
    stdin: Link
    stdout: Link
    most_waited_s: float
    """For how long its clock may stop while it waits for the other side."""


@dataclass(frozen=True)
class Step:
    """One command in a sandbox: a compile, or a run."""

    argv: list[str]
    limits: Limits
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, LazyBytes] = field(default_factory=dict)
    """Written to the workspace first."""
    stdin: LazyBytes = field(default_factory=lambda: LazyBytes.of(b""))
    stdin_is_file: bool = False
    """Whether the program gets it as a regular file, and not through a pipe."""
    live_stdin: LiveInput | None = None
    """What follows `stdin` in the pipe."""
    side: Side | None = None
    fork: bool = False
    """Whether the warm interpreter may run `argv[1]` itself."""
    echo_last: bool = False
    buffered: bool = False
    collect: bool = False
    """Whether to pass new and changed files to the observer."""
    exact_memory: bool = False
    """Whether it is denied the slack that a container has beyond `memory_mb`."""
    then_reset: bool = False
    """Whether `reset` comes next, so that the supervisor can begin it at once."""
    call: SessionCall | None = None
    expected_bytes: int = 0
    """The size of its expected output. Printing that much never counts as a flood."""
    out_of_memory: tuple[str, ...] = ()
    """What a managed heap prints to stderr when it is full."""


class Observer:
    """Callbacks for a running step. This base class ignores everything."""

    def should_stop(self) -> bool:
        """Asked several times a second. Once true, the step ends as `cancelled`."""
        return False

    def on_output(self, stream: Stream, offset: int, data: bytes) -> None:
        """Output within the cap, as it comes. Must not block: the program would wait too."""

    def on_excess(self, stream: Stream, data: bytes) -> None:
        """Output past the cap, up to about where the program is stopped for it."""

    def on_file(self, path: str, chunks: Iterator[bytes]) -> None:
        """A produced file. Errors from `chunks` must pass through."""


@dataclass(frozen=True)
class StepOutcome:
    """How a step ended, and its output up to the cap."""

    exit_info: ExitInfo
    stdout: bytes
    stderr: bytes
    rich: bytes = b""
    """The lines in which a session's interpreter gave a value, an exception and displays."""
    input_ended: bool = False
    """For the checker of a dialogue: whether it could learn of the program's end before its own."""


class RunningStep(Protocol):
    """A step that has begun. One thread can follow several, since none waits for its program."""

    @property
    def has_ended(self) -> bool: ...

    def fileno(self) -> int:
        """Once `receive` has returned False, this becomes readable when there is more."""

    def receive(self) -> bool:
        """Handle some of what the sandbox has sent, and return whether there was anything."""

    def send(self) -> None:
        """Pass on its input, and enforce its limits. Call it several times a second."""

    def stop(self) -> None:
        """Have it end as `cancelled`."""

    def finish(self) -> StepOutcome:
        """Once it has ended, collect its files. As `Sandbox.run`, it may raise `EngineError`."""


class Sandbox(Protocol):
    """An isolated place that runs the steps of one job or session, and is never reused."""

    was_warm: bool
    """Whether it was waiting before the job came."""

    def run(self, step: Step, observer: Observer) -> StepOutcome:
        """Crashes and exceeded limits are outcomes. Raises `EngineError` if the sandbox failed."""

    def begin(self, step: Step, observer: Observer) -> RunningStep:
        """As `run`, but returns once the step has started."""

    def is_waiting(self) -> bool:
        """Whether it is still alive, and ready for a step."""

    def preload(self, modules: Iterable[str]) -> None:
        """Import these once, for every forked step. Only before any file or step."""

    def save(self, files: Mapping[str, LazyBytes], limits: Limits, script: str = "") -> None:
        """Write these files, then make a checkpoint. Raises `EngineError`.

        `script` names a Python file to compile once, within `limits`, for every forked step.
        """

    def reset(self) -> bool:
        """Return to the checkpoint. If that fails, the sandbox can only be closed."""

    def close(self) -> None:
        """Begin to destroy it, without waiting."""


@dataclass(frozen=True)
class Host:
    """The machine that runs the sandboxes, which need not be the worker's."""

    cpus: int
    memory_mb: int
    warnings: list[str] = field(default_factory=list)
    parallel_starts: int | None = None
    """How many warm sandboxes to start at once, if that does not slow the running ones."""


class SandboxProvider(Protocol):
    """A worker's source of sandboxes."""

    engine_name: str

    def available_runtimes(self) -> set[str]:
        """The runtimes that have an image now. Raises `EngineError` if the engine is down."""

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        """Make a runtime's image. Raises `BuildError`."""

    def open(self, runtime: Runtime, limits: Limits, input_bytes: int) -> Sandbox:
        """A sandbox that nothing has run in. Raises `EngineError`."""

    def overhead_mb(self, runtime: Runtime) -> int:
        """The memory that a sandbox takes before any job."""

    def warm_count(self) -> int:
        """How many sandboxes are waiting."""

    def stop_warming(self) -> None:
        """Destroy the waiting sandboxes, and make no more."""

    def remove_orphans(self, live_workers: Collection[str]) -> int:
        """Destroy this installation's sandboxes that no worker holds, and return how many."""

    def close(self) -> None:
        """Return once all of its sandboxes are gone."""
