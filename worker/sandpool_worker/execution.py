"""Turns a job's spec into steps in a sandbox, and their outcome into a record."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from sandpool.errors import BlobStoreError
from sandpool.models.base import MIB
from sandpool.models.limits import Limits
from sandpool.models.result import Stream
from sandpool.models.runtime import Runtime
from sandpool.store import blobs
from sandpool.store.blob_dir import BlobDir, Staged
from sandpool.store.connection import Connection
from sandpool.store.records import Content, JobSpec, StoredRun
from sandpool.store.steps import Steps, T
from sandpool_worker.engine.api import Observer, Outcome, Sandbox, Source, Step
from sandpool_worker.engine.placeholders import expand_command, expand_env, startup_env
from sandpool_worker.leases import REDIS_PATIENCE_S, Attempt


class _Stoppable(Observer):
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def should_stop(self) -> bool:
        return self._attempt.stop_reason is not None


class Execution(_Stoppable):
    """One attempt at one job. It touches the blob store only if the job needs it."""

    def __init__(
        self, spec: JobSpec, runtime: Runtime, attempt: Attempt, redis: Connection, store: Path
    ) -> None:
        super().__init__(attempt)
        self._spec = spec
        self._runtime = runtime
        self._redis = redis
        self._store = store
        self._inputs = {runtime.source: spec.source, **spec.files}
        self._produced: dict[str, Staged] = {}

    def run(self, sandbox: Sandbox) -> StoredRun:
        """Every blob that the record names is durable by the time this returns."""
        try:
            files = {path: self._source(content) for path, content in self._inputs.items()}
            if self._runtime.compile:
                compiled = sandbox.run(self._compile_step(files), _Stoppable(self._attempt))
                if compiled.ending.status != "ok":
                    return self._record(_compile_failure(compiled))
                files = {}
            return self._record(sandbox.run(self._run_step(files), self))
        finally:
            for staged in self._produced.values():
                self._folder.discard(staged)

    def on_output(self, stream: Stream, offset: int, data: bytes) -> None:
        self._attempt.add_output(stream, offset, data)

    def on_file(self, path: str, chunks: Iterator[bytes]) -> None:
        staged = self._folder.stage(chunks)
        if path in self._inputs and self._inputs[path].digest == staged.sha256:
            self._folder.discard(staged)  # Written again, but not changed.
        else:
            self._produced[path] = staged

    def _compile_step(self, files: dict[str, Source]) -> Step:
        limits = self._runtime.compile_limits
        return Step(
            argv=self._command(self._runtime.compile, limits),
            limits=limits,
            env=expand_env(self._runtime, limits),
            files=files,
            buffered=True,
        )

    def _run_step(self, files: dict[str, Source]) -> Step:
        runtime, spec, limits = self._runtime, self._spec, self._spec.run_limits
        env = expand_env(runtime, limits)
        prefix = () if runtime.forks else runtime.unbuffer
        return Step(
            argv=[*self._command(prefix + runtime.run, limits), *spec.args],
            limits=limits,
            env=env | spec.env,
            files=files,
            stdin=self._source(spec.stdin),
            # Python and the preloaded libraries have already read their variables.
            fork=runtime.forks and not spec.env and env == startup_env(runtime),
            echo_last=spec.echo_last and runtime.forks,
            collect=True,
            out_of_memory=runtime.out_of_memory,
        )

    def _command(self, words: tuple[str, ...], limits: Limits) -> list[str]:
        others = [path for path in self._spec.files if path.endswith(self._runtime.extensions)]
        return expand_command(words, limits, [self._runtime.source, *others])

    def _record(self, outcome: Outcome) -> StoredRun:
        if self._produced:
            self._do(blobs.commit(self._folder, list(self._produced.values())))
        return StoredRun(
            **dict(outcome.ending),
            stdout=self._do(blobs.put_if_large(self._store, outcome.stdout)),
            stderr=self._do(blobs.put_if_large(self._store, outcome.stderr)),
            files={path: blobs.content_of(staged) for path, staged in self._produced.items()},
        )

    def _source(self, content: Content) -> Source:
        if content.sha256 is None:
            return Source.of(content.data)
        return Source(content.size_bytes, partial(self._read, content.sha256, content.size_bytes))

    def _read(self, digest: str, size_bytes: int) -> Iterator[bytes]:
        with self._folder.open(digest) as blob:
            if blob.seek(0, 2) != size_bytes:
                raise BlobStoreError(f"The blob {digest[:12]} is damaged; submit the job anew.")
            blob.seek(0)
            yield from iter(partial(blob.read, MIB), b"")

    @cached_property
    def _folder(self) -> BlobDir:
        return self._do(blobs.find(self._store))

    def _do(self, steps: Steps[T]) -> T:
        return self._redis.run(steps, REDIS_PATIENCE_S)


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
