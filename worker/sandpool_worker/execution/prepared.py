"""A program that is compiled once, and then run again and again from the same clean state."""

from sandpool.models.result import ExitInfo
from sandpool_worker.execution.context import JobContext
from sandpool_worker.execution.program import Program
from sandpool_worker.sandbox.interface import CheckpointTooLarge, EngineError, Sandbox, StepOutcome

# Importing these takes longer than most cases do. None does anything else when it is imported.
_COMMON_MODULES = ("bisect", "copy", "heapq", "math", "mmap", "random", "string", "typing")
_WORTH_PRELOADING = 10


class Stopped(Exception):
    """The attempt was told to stop."""


class PreparedProgram:
    """Moves to a new sandbox whenever a run has left something that a reset cannot undo."""

    def __init__(
        self, context: JobContext, program: Program, *, compiles: bool = True, runs: int = 1
    ) -> None:
        self.program = program
        self._context = context
        self._compiles = compiles and bool(program.runtime.compile)
        self._preloads = program.runtime.forks and runs >= _WORTH_PRELOADING
        self._sandbox: Sandbox | None = None
        self._used = False

    def prepare(self) -> StepOutcome | None:
        """Returns the compiler's outcome if the program did not compile."""
        self.close()
        self._sandbox = sandbox = self._context.open_sandbox(self.program.spec)
        self._used = False
        if self._preloads:
            sandbox.preload(_COMMON_MODULES)
        if self._compiles and (failure := self.program.compile(sandbox, self.program.files)):
            if failure.exit_info.status == "cancelled":
                raise Stopped
            return failure
        try:
            sandbox.save({} if self._compiles else self.program.files, self.program.limits)
        except CheckpointTooLarge:
            message = "What the compiler made is too large to keep between cases."
            return StepOutcome(ExitInfo(status="compile_error", message=message), b"", b"")
        return None

    def clean_sandbox(self) -> Sandbox:
        """The sandbox as `prepare` left it."""
        assert self._sandbox is not None
        if self._used and not self._sandbox.reset() and self.prepare():
            raise EngineError("The program compiled once, but not again in a new sandbox.")
        self._used = True
        return self._sandbox

    def close(self) -> None:
        if self._sandbox is not None:
            self._context.close_sandbox(self._sandbox)
            self._sandbox = None
