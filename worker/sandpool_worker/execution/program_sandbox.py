"""The sandbox that a program runs in, from its opening through its compile to each run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sandpool.formatting import MIB
from sandpool.models.result import ExitInfo
from sandpool.store.stints import Role
from sandpool_worker.execution.compilation import Compilation, CompileReport
from sandpool_worker.execution.context import JobContext, Stopped
from sandpool_worker.execution.meter import MeteredSandbox
from sandpool_worker.execution.program import Program
from sandpool_worker.sandbox.interface import (
    CheckpointTooLarge,
    EngineError,
    LazyBytes,
    Sandbox,
    StepOutcome,
)
from sandpool_worker.sandbox.sizing import footprint_bytes

# Importing these takes longer than most cases do, and has no side effects.
_COMMON_MODULES = ("bisect", "copy", "heapq", "json", "math", "mmap", "random", "string", "typing")
_WORTH_PRELOADING = 10
# Twice what the supervisor lets the compile take, so that it never meets the container's limit.
_PRECOMPILE_MEMORY_MB = 64

Files = Mapping[str, LazyBytes]


@dataclass
class NotCompiled(Exception):
    """The compile failed, or was cancelled."""

    outcome: StepOutcome


class ProgramSandbox:
    """Holds one sandbox at a time. `stdin_bytes` is the largest input that a run gets as a file."""

    def __init__(self, context: JobContext, program: Program, stdin_bytes: int = 0) -> None:
        self.program = program
        self._context = context
        self._stdin_bytes = stdin_bytes
        self._sandbox: Sandbox | None = None

    @property
    def metered(self) -> MeteredSandbox:
        assert self._sandbox is not None
        return MeteredSandbox(self._sandbox, self._context.meter)

    def open(self, disk_mb: int | None = None, further_bytes: int = 0) -> Sandbox:
        """Move to a new sandbox, which has room for this much more than the job's own files."""
        self.close()
        disk_mb, further_bytes = disk_mb or self._disk_mb, self._stdin_bytes + further_bytes
        self._sandbox = self._context.open_sandbox(self.program.spec, disk_mb, further_bytes)
        return self._sandbox

    def compile(self, files: Files) -> tuple[Files, CompileReport]:
        """Compile, if the runtime does. Gives the files still to write, or raises `NotCompiled`.

        A sandbox's disk cannot be resized. So a compiler that fills the program's runs again in a
        sandbox with its own limit, and the program moves to a third, with what the compiler made.
        """
        if not self.program.runtime.compile:
            return files, CompileReport()
        compilation = Compilation(self._context, self.metered, self._disk_mb, collects=False)
        if not (failure := self.program.compile(compilation.run, files)):
            return {}, compilation.report
        files = {**self.program.files, **files}
        disk_mb = self.program.compile_limits.disk_mb + _bytes_of(files) // MIB
        exit_info = failure.exit_info
        filled = exit_info.status == "compile_error" and "disk" in exit_info.limits_hit
        if filled and disk_mb > self._disk_mb:
            return self._compile_apart(files, disk_mb)
        raise NotCompiled(compilation.report.added_to(failure))

    def close(self) -> None:
        if self._sandbox is not None:
            self._context.close_sandbox(self._sandbox)
            self._sandbox = None

    @property
    def _disk_mb(self) -> int:
        return self.program.limits.disk_mb

    def _compile_apart(self, files: Files, disk_mb: int) -> tuple[Files, CompileReport]:
        self.open(disk_mb)
        compilation = Compilation(self._context, self.metered, disk_mb, collects=True)
        if failure := self.program.compile(compilation.run, files):
            raise NotCompiled(compilation.report.added_to(failure))
        if compilation.left_some_out:
            cause = "needs more than the job's disk_mb, and has links or too many files to be moved"
            raise NotCompiled(_unusable_products(f"{cause}; raise disk_mb"))
        made_bytes = _bytes_of(compilation.products)
        copies = 2 if self._context.outline.has_cases else 1  # The checkpoint has one.
        spare_mb = max(0, self.program.compile_limits.memory_mb - self.program.limits.memory_mb)
        further_mb = max(0, math.ceil(copies * made_bytes / MIB) - spare_mb)
        self._context.reserve_further(self.program.spec, further_mb)
        self.open(self._disk_mb + math.ceil(made_bytes / MIB), copies * made_bytes)
        return {**files, **compilation.products}, compilation.report


class PreparedProgram(ProgramSandbox):
    """A program that is compiled once, then run many times from the same checkpoint.

    If a sandbox cannot be reset, it moves to a new one.
    """

    def __init__(
        self,
        context: JobContext,
        program: Program,
        stdin_bytes: int = 0,
        *,
        compiles: bool = True,
        runs: int = 1,
    ) -> None:
        super().__init__(context, program, stdin_bytes)
        self.report = CompileReport()
        self._compiles = compiles
        self._preloads = program.runtime.forks and runs >= _WORTH_PRELOADING
        self._used = False

    def prepare(self) -> StepOutcome | None:
        """Open a sandbox, compile and checkpoint. Returns an outcome only on failure."""
        role: Role = "program" if self.program.spec is self._context.spec else "checker"
        with self._context.meter.preparing(role):
            return self._prepare()

    def _prepare(self) -> StepOutcome | None:
        sandbox, self._used = self.open(), False
        if self._preloads:
            sandbox.preload(_COMMON_MODULES)
        files: Files = self.program.files
        try:
            if self._compiles:
                files, self.report = self.compile(files)
            assert self._sandbox is not None
            self._sandbox.save(files, self.program.limits, self._shared_script)
        except NotCompiled as failure:
            if failure.outcome.exit_info.status == "cancelled":
                raise Stopped from None
            return failure.outcome
        except CheckpointTooLarge:
            return _unusable_products("is too large to keep between cases")
        return None

    @property
    def _shared_script(self) -> str:
        """The Python file that is worth compiling once for all runs, if there is one."""
        program = self.program
        if not (self._preloads and self._compiles):
            return ""
        step = program.run_step([], program.limits, buffered=True)
        has_room = program.limits.memory_mb >= _PRECOMPILE_MEMORY_MB
        return program.runtime.source if has_room and step.fork and not step.echo_last else ""

    def prepare_again(self) -> None:
        if self.prepare():
            raise EngineError("The program compiled once, but not again in a new sandbox.")

    def clean_sandbox(self) -> MeteredSandbox:
        """The sandbox as `prepare` left it."""
        assert self._sandbox is not None
        if self._used and not self._sandbox.reset():  # As after a case's own compile moved it.
            self.prepare_again()
        self._used = True
        return self.metered


def _bytes_of(files: Files) -> int:
    return footprint_bytes(source.size_bytes for source in files.values())


def _unusable_products(cause: str) -> StepOutcome:
    message = f"What the compiler made {cause}."
    return StepOutcome(ExitInfo(status="compile_error", message=message), b"", b"")
