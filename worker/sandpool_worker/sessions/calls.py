"""Runs a session's calls in its sandbox."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from sandpool.errors import BlobStoreError
from sandpool.formatting import MIB
from sandpool.models.limits import Limits
from sandpool.models.result import Stream
from sandpool.models.runtime import Runtime
from sandpool.store.output import Chunk
from sandpool.store.records import INLINE_BYTES, Content, StoredRun
from sandpool.store.sessions import CallRequest
from sandpool_worker.execution.storage import Storage
from sandpool_worker.output_stream import OutputBuffer
from sandpool_worker.sandbox.interface import (
    LazyBytes,
    Observer,
    Sandbox,
    SessionCall,
    Step,
    StepOutcome,
)
from sandpool_worker.sandbox.placeholders import startup_env
from sandpool_worker.sandbox.sizing import footprint_bytes

_TRANSFER_WITHIN_S = 300
_LISTING_BYTES = 32 * MIB


@dataclass
class _CallObserver(Observer):
    """Keeps output and files. It defers a blob store's error, so the session survives."""

    _storage: Storage
    _output: OutputBuffer | None
    _stop: Callable[[], bool]
    blob_error: BlobStoreError | None = None

    def should_stop(self) -> bool:
        return self._stop()

    def on_output(self, stream: Stream, offset: int, data: bytes) -> None:
        if self._output:
            self._output.add(Chunk(stream, offset, data))

    def on_file(self, path: str, chunks: Iterator[bytes]) -> None:
        try:
            self._storage.stage(path, chunks)
        except BlobStoreError as error:
            self.blob_error = error


class CallRunner:
    def __init__(self, sandbox: Sandbox, runtime: Runtime, limits: Limits) -> None:
        self._sandbox = sandbox
        self._runtime = runtime
        self._limits = limits
        self._uploaded: dict[str, int] = {}
        self._uploaded_bytes = 0
        self._unreported_losses: set[str] = set()

    def perform(
        self, request: CallRequest, storage: Storage, output: OutputBuffer, stop: Callable[[], bool]
    ) -> StoredRun:
        """Raises `EngineError` if the sandbox has failed."""
        if stop():
            return StoredRun(status="cancelled")
        runs_code = request.kind in ("python", "shell")
        observer = _CallObserver(storage, output if runs_code else None, stop)
        # An error in the middle of a step would leave the channel unusable.
        for content in (request.code, *request.files.values()):
            if content.sha256:
                storage.open(content).close()
        outcome = self._sandbox.run(self._step(request, storage), observer)
        try:
            run = storage.record(outcome)
        except BlobStoreError as error:
            run, observer.blob_error = _without_blobs(outcome), error
        if observer.blob_error and not runs_code:
            raise observer.blob_error
        state_lost = run.state_lost or request.kind in self._unreported_losses
        self._unreported_losses.discard(request.kind)
        if state_lost and stop():  # Nobody reads this result, so the next must report it.
            self._unreported_losses.add(request.kind)
        notes = [run.message]
        if state_lost:
            notes.append(_LOST[request.kind])
        elif runs_code and run.status in ("timeout", "cpu_limit", "output_limit"):
            notes.append("The call was interrupted, and the session's state is kept.")
        if observer.blob_error:
            notes.append(f"Its files stay in the workspace only. {observer.blob_error}")
        return run.model_copy(update={"message": " ".join(notes).strip(), "state_lost": state_lost})

    def _step(self, request: CallRequest, storage: Storage) -> Step:
        sizes = {path: content.size_bytes for path, content in request.files.items()}
        replaced = [self._uploaded[path] for path in sizes if path in self._uploaded]
        self._uploaded_bytes += footprint_bytes(sizes.values()) - footprint_bytes(replaced)
        self._uploaded |= sizes
        # As with a job's inputs, uploads do not count against the memory limit.
        uploaded_bytes = min(self._uploaded_bytes, self._limits.disk_mb * MIB)
        assert request.kind != "open"
        call = SessionCall(request.kind, uploaded_bytes, request.path, request.recursive, sizes)
        step = Step(argv=[], limits=self._limits, call=call, collect=request.kind != "list")
        if request.kind in ("python", "shell"):
            return replace(
                step,
                limits=self._limits.model_copy(update=request.limits),
                env=startup_env(self._runtime),
                stdin=_joined(storage, [request.code, Content(data=b"\0")]),
                fork=request.kind == "python",
                out_of_memory=self._runtime.out_of_memory,
            )
        allowed = {"timeout_s": _TRANSFER_WITHIN_S, "cpu_s": None, "output_bytes": _LISTING_BYTES}
        limits = self._limits.model_copy(update=allowed)
        return replace(step, limits=limits, stdin=_joined(storage, list(request.files.values())))


_LOST = {
    "python": "The interpreter was restarted, so earlier variables were lost; files are kept.",
    "shell": "The shell was restarted, so its variables and directory were lost; files are kept.",
}


def _joined(storage: Storage, contents: list[Content]) -> LazyBytes:
    sources = [storage.source(content) for content in contents]
    size_bytes = sum(source.size_bytes for source in sources)
    joined = LazyBytes(size_bytes, lambda: chain.from_iterable(each.chunks() for each in sources))
    return storage.prefetch(joined)


def _without_blobs(outcome: StepOutcome) -> StoredRun:
    fields = dict(outcome.exit_info)
    for name, data in (("stdout", outcome.stdout), ("stderr", outcome.stderr)):
        fields[name] = Content(data=data[:INLINE_BYTES])
        fields[f"{name}_truncated"] |= len(data) > INLINE_BYTES
    return StoredRun(**fields)
