"""A sandbox: a container whose process 1 is the supervisor."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from sandpool.formatting import KIB, MIB
from sandpool.models.limits import Limits
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.channel import Container, FrameChannel, Resources
from sandpool_worker.sandbox.file_collector import FileCollector, bounds
from sandpool_worker.sandbox.interface import (
    CheckpointTooLarge,
    EngineError,
    LazyBytes,
    Observer,
    Step,
    StepOutcome,
)
from sandpool_worker.sandbox.outcome import SandboxCrash, judge
from sandpool_worker.sandbox.protocol import BrokenChannel, Silence
from sandpool_worker.sandbox.step_monitor import StepMonitor, most_stalled_s, pieces

_ANSWER_WITHIN_S = 120
# Memory that stays in use after a reset beyond this was left behind on purpose.
_DRIFT_BYTES = 16 * MIB
# A step gets its memory_mb and up to this much more, so most need no `docker update`.
_SLACK_BYTES = 4 * MIB
_PAGE, _INODE = 4 * KIB, KIB


def footprint_bytes(sizes: Iterable[int]) -> int:
    """The memory that files of these sizes take in a tmpfs."""
    return sum(math.ceil(size / _PAGE) * _PAGE + _INODE for size in sizes)


def size_for(limits: Limits, held_bytes: int) -> Resources:
    """The container's limits that leave a step its own, beside what is there already."""
    memory_bytes = held_bytes + limits.memory_mb * MIB + _SLACK_BYTES // 2
    return Resources(memory_bytes, limits.cpus, limits.processes + 1)


class SupervisedSandbox:
    """Holds the deadlines and the caps itself, since under gVisor a program can reach process 1."""

    def __init__(self, container: Container, clock: Callable[[], float] = time.monotonic) -> None:
        self.was_warm = False
        self.in_step = False
        self.held_bytes = 0
        """The memory that is in use before the next step."""
        self._container = container
        self._link = FrameChannel(container, clock)
        self._bare_bytes = self._trusted_bytes = 0
        self._saved = 0, 0
        self._idle = self._has_run = self._resetting = self._overfull = False

    def await_ready(self) -> None:
        """Wait for the supervisor to have loaded its modules."""
        try:
            self._bare_bytes = self._await_memory().held_bytes
        except BrokenChannel as error:
            raise self._failure("did not start", error) from None
        self.held_bytes = self._trusted_bytes = self._bare_bytes
        self._idle = True

    def is_waiting(self) -> bool:
        """Whether it is still alive, and ready for a step."""
        try:
            return self._idle and self._link.poll(0) is None
        except BrokenChannel:
            return False

    def fit(self, limits: Limits, further_bytes: int = 0) -> None:
        """Put the container under the limits for a step that brings `further_bytes` of files."""
        wanted, now = size_for(limits, self.held_bytes + further_bytes), self._container.size
        close = abs(wanted.memory_bytes - now.memory_bytes) <= _SLACK_BYTES // 2
        if self._container.resizable and not (
            close and (wanted.cpus, wanted.processes) == (now.cpus, now.processes)
        ):
            self._container.resize(wanted)

    def run(self, step: Step, observer: Observer) -> StepOutcome:
        self.in_step = True
        try:
            return self._run(step, observer)
        finally:
            self.in_step = False

    def _run(self, step: Step, observer: Observer) -> StepOutcome:
        self._idle = False
        refusal = crash = None
        try:
            step = self._begin(step)
        except BrokenChannel as error:
            # Once a compiler has run, the job may be the cause, by filling the workspace for one.
            if step.call or not self._has_run:
                raise self._failure("failed before the program started", error) from None
            refusal = error
        self._has_run, self._resetting = True, step.then_reset
        running = StepMonitor(self._link, step, observer)
        collecting = FileCollector(self._link, step, observer)
        try:
            if refusal:
                raise refusal
            running.follow()
            report = collecting.follow()
            if step.call is None:  # What a session's code keeps goes on counting against it.
                self._note_memory(report, step.limits)
            self._idle = True
        except BrokenChannel as error:
            crash = self._explain(error, running)
            unexplained = not (
                refusal or running.exit or running.stopped_for or crash.out_of_memory
            )
            if (
                unexplained
                and self._container.native
                and not (step.call or running.notice.memory_full)
            ):
                # The program cannot reach its supervisor, so the host has refused it a fork, say.
                raise self._failure("failed while running the program", error) from None
        ending = judge(step, running, collecting, crash)
        if ending.status == "failed" and step.call is None:  # A session's call is never repeated.
            raise EngineError(ending.message)
        stdout, stderr = (bytes(capture.kept) for capture in running.captures.values())
        return StepOutcome(ending, stdout, stderr)

    def _explain(self, error: BrokenChannel, running: StepMonitor) -> SandboxCrash:
        """Why the channel broke during a step. Raises `EngineError` if the fault may be ours."""
        if running.stopped_for in ("cancel", "flood"):  # That is the verdict, whatever came next.
            return SandboxCrash(str(error), self._container.cause_of_death() == "memory")
        at_limit = running.notice.memory_full or bool(running.exit and running.exit.memory_kills)
        return SandboxCrash(str(error), self._died_of_memory(error, at_limit=at_limit))

    def _died_of_memory(self, error: BrokenChannel, *, at_limit: bool) -> bool:
        """`at_limit` is whether the container was known to be near its own memory limit.

        Under gVisor a program can stop or kill its supervisor, so there it gets the blame. On the
        host's kernel it cannot, so silence and an unexplained kill raise `EngineError`.
        """
        cause = self._container.cause_of_death()
        if self._container.native:
            if isinstance(error, Silence):
                raise EngineError(f"The sandbox or the connection to it stalled: {error}.")
            if cause != "program" and not at_limit:
                raise EngineError(
                    "The container was killed below its memory limit; the worker's host may be out "
                    "of memory, so check SANDPOOL_WORKER_MEMORY_MB."
                )
            return cause != "program"
        return cause == "memory"

    def preload(self, modules: Iterable[str]) -> None:
        assert not self._has_run
        with suppress(BrokenChannel):  # The next step finds that out.
            self._container.send(protocol.encode(protocol.LOAD, " ".join(modules).encode()))

    def save(self, files: Mapping[str, LazyBytes], limits: Limits) -> None:
        self._idle = False
        # The files, and the copy of them and of whatever a compiler has left.
        further_bytes = 2 * _footprint(files) + max(0, self.held_bytes - self._bare_bytes)
        self._trusted_bytes += further_bytes
        if self.held_bytes + further_bytes + _SLACK_BYTES > self._container.size.memory_bytes:
            self.fit(limits, further_bytes)
        try:
            self._send(_file_frames(files), protocol.encode(protocol.SAVE))
            self._note_memory(self._await_memory(), limits)
        except BrokenChannel as error:
            if self._has_run:
                self._died_of_memory(error, at_limit=self._overfull)
                raise CheckpointTooLarge from None
            raise self._failure("failed before the program started", error) from None
        self._saved = self.held_bytes, self._trusted_bytes
        self._idle = True

    def reset(self) -> bool:
        if not self._idle:
            return False
        self._idle = False
        saved_bytes, self._trusted_bytes = self._saved
        try:
            if not self._resetting:
                self._container.send(protocol.encode(protocol.RESET))
            self._resetting = False
            self.held_bytes = self._await_memory().held_bytes
        except BrokenChannel:
            return False
        self._idle = self.held_bytes <= saved_bytes + _DRIFT_BYTES
        return self._idle

    def close(self) -> None:
        self._container.destroy(force=not self._idle)

    def _begin(self, step: Step) -> Step:
        """Returns what is left of the step: a short input has left with it."""
        self.fit(step.limits, step.call.uploaded_bytes if step.call else _footprint(step.files))
        self._trusted_bytes += _footprint(step.files)
        start = _run_frame(step, guest=not self._container.native)
        if 0 < step.stdin.size_bytes <= protocol.CHUNK_BYTES:
            start += protocol.encode(protocol.STDIN, b"".join(step.stdin.chunks()))
            step = replace(step, stdin=LazyBytes.of(b""))
        self._send(_file_frames(step.files), start)
        deadline = self._link.now() + _ANSWER_WITHIN_S
        if self._link.expect((protocol.BEGUN, protocol.NO_COMMAND), deadline)[0] != protocol.BEGUN:
            command = " ".join(step.argv[:1])
            raise EngineError(f"{command} is missing from the image; correct the runtime's table.")
        return step

    def _send(self, first: Iterable[bytes], last: bytes) -> None:
        """Small frames travel together."""
        pending = bytearray()
        for frame in first:
            pending += frame
            if len(pending) >= protocol.CHUNK_BYTES:
                self._container.send(bytes(pending))
                pending.clear()
        self._container.send(bytes(pending) + last)

    def _await_memory(self) -> protocol.Memory:
        _, payload = self._link.expect((protocol.READY,), self._link.now() + _ANSWER_WITHIN_S)
        return protocol.parse(protocol.Memory, payload)

    def _note_memory(self, report: protocol.Memory, limits: Limits) -> None:
        """Code has run by now, so believe no more than the workspace could hold."""
        self.held_bytes = min(report.held_bytes, self._trusted_bytes + limits.disk_mb * MIB)
        self._overfull = report.held_bytes > self.held_bytes

    def _failure(self, what: str, error: BrokenChannel) -> EngineError:
        lines = self._container.diagnostics().strip().splitlines()
        return EngineError(
            f"The sandbox {what}: {protocol.printable(lines[-1]) if lines else error}."
        )


def _footprint(files: Mapping[str, LazyBytes]) -> int:
    return footprint_bytes(source.size_bytes for source in files.values())


def _file_frames(files: Mapping[str, LazyBytes]) -> Iterable[bytes]:
    for path, source in files.items():
        yield protocol.encode_json(protocol.FILE, path=path, size=source.size_bytes)
        for piece in pieces(source.chunks()):
            yield protocol.encode(protocol.DATA, piece)


def _run_frame(step: Step, *, guest: bool) -> bytes:
    """Under a `guest` kernel the cgroup is out of sight and cannot change, so process 1 limits."""
    own = {"memory_bytes": step.limits.memory_mb * MIB, "processes": step.limits.processes}
    return protocol.encode_json(
        protocol.RUN,
        argv=step.argv,
        call=step.call and vars(step.call),
        env=dict(step.env),
        fork=step.fork,
        echo_last=step.echo_last,
        buffered=step.buffered,
        stdin_bytes=step.stdin.size_bytes,
        timeout_s=step.limits.timeout_s,
        most_stalled_s=most_stalled_s(step),
        cpu_s=step.limits.cpu_s,
        cpus=step.limits.cpus,
        open_files=step.limits.open_files,
        then_reset=step.then_reset,
        guest=own if guest else None,
        collect=bounds(step.limits) if step.collect else None,
    )
