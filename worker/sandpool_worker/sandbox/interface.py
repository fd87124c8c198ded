"""What the rest of the worker knows of an engine."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sandpool.models.limits import Limits
from sandpool.models.result import ExitInfo, Stream
from sandpool.models.runtime import Runtime


class EngineError(Exception):
    """The sandbox failed, through no fault of the program."""


class CheckpointTooLarge(EngineError):
    """What an earlier step left behind has brought the sandbox down."""


@dataclass(frozen=True)
class LazyBytes:
    """Bytes that are read only as they are sent."""

    size_bytes: int
    chunks: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, data: bytes) -> "LazyBytes":
        return cls(len(data), lambda: [data])


@dataclass(frozen=True)
class SessionCall:
    """Makes a step a call in a session, which leaves processes and files as they are.

    `python` and `shell` take the code as standard input, with a NUL after it. `write` takes the
    files of `sizes` there, one after another. `read` collects `path`, and `list` prints it.
    """

    kind: Literal["python", "shell", "write", "read", "list"]
    uploaded_bytes: int
    """The memory that the session's uploads take, which is not charged to its code."""
    path: str = ""
    recursive: bool = True
    sizes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """One command in a sandbox: a compile, or a run."""

    argv: list[str]
    limits: Limits
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, LazyBytes] = field(default_factory=dict)
    """Written to the workspace first."""
    stdin: LazyBytes = field(default_factory=lambda: LazyBytes.of(b""))
    fork: bool = False
    """Whether the warm interpreter may run `argv[1]` itself."""
    echo_last: bool = False
    buffered: bool = False
    collect: bool = False
    """Whether to pass new and changed files to the observer."""
    then_reset: bool = False
    """Whether `reset` comes next, which the sandbox can then begin at once."""
    call: SessionCall | None = None
    expected_bytes: int = 0
    """How much it should print. It is not stopped for that much, whatever is kept."""
    out_of_memory: tuple[str, ...] = ()
    """What a managed heap prints to stderr when it is full."""


class Observer:
    """Follows a step as it runs. This one ignores everything."""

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
    exit_info: ExitInfo
    stdout: bytes
    stderr: bytes


class Sandbox(Protocol):
    """A place where one job's steps run, and then nothing else."""

    @property
    def was_warm(self) -> bool:
        """Whether it was waiting before the job came."""

    def run(self, step: Step, observer: Observer) -> StepOutcome:
        """Crashes and exceeded limits are outcomes. Raises `EngineError` if the sandbox failed."""

    def is_waiting(self) -> bool:
        """Whether it is still alive, and ready for a step."""

    def preload(self, modules: Iterable[str]) -> None:
        """Import these once, for every forked step. Only before any file or step."""

    def save(self, files: Mapping[str, LazyBytes], limits: Limits) -> None:
        """Write these files, then remember everything. Raises `EngineError`, or a kind of it."""

    def reset(self) -> bool:
        """Return to what was saved. If this is false, the sandbox can only be closed."""

    def close(self) -> None:
        """Have it destroyed. Does not wait."""


@dataclass(frozen=True)
class Host:
    """The machine that runs the sandboxes, which need not be the worker's."""

    cpus: int
    memory_mb: int
    warnings: list[str] = field(default_factory=list)


class SandboxProvider(Protocol):
    def available_runtimes(self) -> set[str]:
        """The runtimes that have an image now. Raises `DockerUnavailable` if nothing can run."""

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
        """Return once every sandbox of this engine is gone."""
