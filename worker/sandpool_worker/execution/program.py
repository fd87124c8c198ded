"""The steps that compile and run one program."""

from collections.abc import Mapping, Sequence

from sandpool.models.limits import Limits
from sandpool.store.records import ProgramSpec
from sandpool_worker.engine.api import Outcome, Sandbox, Source, Step
from sandpool_worker.engine.placeholders import expand_command, expand_env, startup_env
from sandpool_worker.execution.context import Context, Stoppable


class Program:
    def __init__(self, context: Context, spec: ProgramSpec) -> None:
        self.spec = spec
        self.runtime = context.runtimes[spec.runtime]
        self.limits = spec.run_limits
        self.files = context.storage.sources({self.runtime.source: spec.source, **spec.files})
        self._context = context
        # A job's variables and its echo are not for its checkers.
        self._job = context.spec if spec is context.spec else None

    def compile(self, sandbox: Sandbox, files: Mapping[str, Source]) -> Outcome | None:
        """Write the files and compile. Returns the outcome only if that did not succeed."""
        limits = self.runtime.compile_limits
        step = Step(
            argv=self._command(self.runtime.compile, limits, files),
            limits=limits,
            env=expand_env(self.runtime, limits),
            files=files,
            buffered=True,
        )
        outcome = sandbox.run(step, Stoppable(self._context))
        return None if outcome.ending.status == "ok" else _compile_failure(outcome)

    def run_step(self, args: Sequence[str], limits: Limits, *, buffered: bool) -> Step:
        """The step without its files and its input."""
        runtime, job = self.runtime, self._job
        env, own_env = expand_env(runtime, limits), job.env if job else {}
        prefix = () if buffered or runtime.forks else runtime.unbuffer
        return Step(
            argv=[*self._command(prefix + runtime.run, limits, {}), *args],
            limits=limits,
            env=env | own_env,
            # Python and the preloaded libraries have already read their variables.
            fork=runtime.forks and not own_env and env == startup_env(runtime),
            echo_last=bool(job and job.echo_last and runtime.forks),
            buffered=buffered,
            collect=True,
            out_of_memory=runtime.out_of_memory,
        )

    def _command(
        self, words: tuple[str, ...], limits: Limits, further: Mapping[str, Source]
    ) -> list[str]:
        source, *others = {**self.files, **further}
        sources = [source, *(path for path in others if path.endswith(self.runtime.extensions))]
        return expand_command(words, limits, sources)


def _compile_failure(compiled: Outcome) -> Outcome:
    """Compilers differ in which stream they use, so all their messages go to stderr."""
    ending = compiled.ending
    changes: dict[str, object] = {
        "stdout_truncated": False,
        "stderr_truncated": ending.stdout_truncated or ending.stderr_truncated,
    }
    if ending.status != "cancelled":
        detail = "" if ending.status == "error" else f" The compiler's limits: {ending.message}"
        changes |= {"status": "compile_error", "message": f"The code did not compile.{detail}"}
    return Outcome(ending.model_copy(update=changes), b"", compiled.stdout + compiled.stderr)
