"""The `Sandbox` of every engine: drives a container's supervisor over the frame protocol."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from sandpool.formatting import MIB, escape_unprintable
from sandpool.models.limits import Limits
from sandpool.models.result import ExitInfo
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.engine import Capabilities, Container
from sandpool_worker.sandbox.file_collector import FileCollector, file_bounds
from sandpool_worker.sandbox.interface import (
    CheckpointTooLarge,
    EngineError,
    LazyBytes,
    Observer,
    Step,
    StepOutcome,
)
from sandpool_worker.sandbox.lanes import LaneClosed, Multiplexer
from sandpool_worker.sandbox.monitored_step import MonitoredStep
from sandpool_worker.sandbox.outcome import SandboxCrash, describe_exit
from sandpool_worker.sandbox.policy import Guard
from sandpool_worker.sandbox.protocol import BrokenChannel, ChannelTimeout, FrameChannel
from sandpool_worker.sandbox.sizing import (
    EXACT_HEADROOM_BYTES,
    SLACK_BYTES,
    footprint_bytes,
    step_size,
)
from sandpool_worker.sandbox.step_monitor import StepMonitor, most_stalled_s

_REPLY_TIMEOUT_S = 120
# A reset fails if it leaves this much more memory in use than the checkpoint did.
_DRIFT_BYTES = 16 * MIB
# EAGAIN, ENOMEM and ENFILE in the supervisor's traceback. Any other crash may be the program's
# doing, since it can lower its supervisor's rlimits.
_HOST_REFUSAL = re.compile(r"\[Errno (11|12|23)\]")
_OOM_KILLS = ("memory_limit", "memory")
_NO_PROCESS = ExitInfo(
    status="error",
    message="The command could not start, since the session is at its limit (processes).",
    limits_hit=["processes"],
)


class SupervisedSandbox:
    """A sandbox in a container whose process 1 is the supervisor.

    It enforces deadlines and caps on its own side too, since a program may subvert the supervisor.
    """

    def __init__(self, container: Container, clock: Callable[[], float] = time.monotonic) -> None:
        self.was_warm = False
        self.in_step = False
        self.held_bytes = 0
        """The memory that is in use before the next step."""
        self._container = container
        self._channel = FrameChannel(container, clock)
        self._shielded = Guard.SUPERVISOR not in container.capabilities.missing_guards
        self._lanes: Multiplexer | None = None
        self._bare_bytes = 0
        self._trusted_bytes = 0  # The idle supervisor, and the files that the worker sent.
        self._checkpoint = 0, 0
        self._idle = self._has_run = self._resetting = self._overfull = False

    def await_ready(self) -> None:
        """Wait for the supervisor to have loaded its modules."""
        try:
            self._bare_bytes = self._await_memory()
        except BrokenChannel as error:
            raise self._failure("did not start", error) from None
        self.held_bytes = self._trusted_bytes = self._bare_bytes
        self._idle = True

    def is_waiting(self) -> bool:
        try:
            return self._idle and self._channel.poll(0) is None
        except BrokenChannel:
            return False

    def fit(self, limits: Limits, further_bytes: int = 0) -> None:
        """Resize the container, if need be, for a step that brings `further_bytes` of files."""
        wanted, now = step_size(limits, self.held_bytes + further_bytes), self._container.size
        close = abs(wanted.memory_bytes - now.memory_bytes) <= SLACK_BYTES // 2
        fits = close and (wanted.cpus, wanted.processes) == (now.cpus, now.processes)
        if self._container.capabilities.resizable and not fits:
            self._container.resize(wanted)

    def try_fit(self, limits: Limits, further_bytes: int) -> bool:
        """Whether it can take this step. If not, a new one might be placed where there is room."""
        try:
            if self._container.capabilities.resize_may_fail:
                self.fit(limits, further_bytes)
        except EngineError:
            return False
        return True

    def run(self, step: Step, observer: Observer) -> StepOutcome:
        if step.call and step.call.kind == "exec":
            return self._run_in_lane(step, observer)
        if step.call and not self._lanes:
            self._lanes = Multiplexer(self._container)
            self._container = self._lanes.main
            self._channel = FrameChannel(self._container, self._channel.now)
        try:
            running = self.begin(step, observer)
            running.await_exit()
            return running.finish()
        finally:
            self.in_step = False

    def _run_in_lane(self, step: Step, observer: Observer) -> StepOutcome:
        """Its supervisor is an ordinary process, so the command is to blame if that fails."""
        assert self._lanes
        try:
            lane = self._lanes.open()
        except BrokenChannel as error:
            raise self._failure("failed before the command started", error) from None
        channel, has_ended = FrameChannel(lane, self._channel.now), False
        try:
            lane.send(_run_frame(step, lane.capabilities))
            channel.expect((protocol.BEGUN,), _REPLY_TIMEOUT_S)
            monitor = StepMonitor(channel, step, observer)
            collector, crash = FileCollector(channel, step, observer), None
            try:
                monitor.await_exit()
                has_ended = True
            except BrokenChannel as error:
                crash = SandboxCrash(str(error), out_of_memory=False)
            return _outcome(describe_exit(monitor, collector, crash), monitor)
        except LaneClosed:
            return StepOutcome(_NO_PROCESS, b"", b"")
        except BrokenChannel as error:
            raise self._failure("failed before the command started", error) from None
        finally:
            lane.destroy(force=not has_ended)

    def begin(self, step: Step, observer: Observer) -> MonitoredStep:
        self._idle, self.in_step = False, True
        start_error = None
        try:
            step = self._send_step(step)
        except BrokenChannel as error:
            # Once a compiler has run, the job may be the cause, as by filling the workspace.
            if step.call or not self._has_run:
                raise self._failure("failed before the program started", error) from None
            start_error = error
        self._has_run, self._resetting = True, step.then_reset
        monitor = StepMonitor(self._channel, step, observer)
        conclude = partial(self._conclude, monitor, observer, start_error)
        return MonitoredStep(monitor, start_error, conclude)

    def _conclude(
        self,
        monitor: StepMonitor,
        observer: Observer,
        start_error: BrokenChannel | None,
        broken: BrokenChannel | None,
    ) -> StepOutcome:
        """The outcome of a step that has exited, or whose channel is `broken`."""
        step, crash = monitor.step, None
        collector = FileCollector(self._channel, step, observer)
        try:
            if broken:
                raise broken
            held_bytes = collector.collect()
            if step.call is None:  # What a session's code keeps goes on counting against it.
                self._note_memory(held_bytes, step.limits)
            self._idle = True
        except BrokenChannel as error:
            crash = self._explain(error, monitor)
            explained = start_error or monitor.exit or monitor.stopped_for or crash.out_of_memory
            refused = self._shielded and _HOST_REFUSAL.search(self._container.diagnostics())
            if refused and not (explained or step.call or monitor.notice.memory_full):
                raise self._failure("failed while running the program", error) from None
        finally:
            self.in_step = False
        exit_info = describe_exit(monitor, collector, crash)
        if exit_info.status == "failed" and not step.call:  # A session's call is never repeated.
            raise EngineError(exit_info.message)
        return _outcome(exit_info, monitor)

    def _explain(self, error: BrokenChannel, monitor: StepMonitor) -> SandboxCrash:
        """Why the channel broke during a step. Raises `EngineError` if the fault may be ours."""
        if monitor.stopped_for in ("cancel", "flood"):  # That is the verdict, whatever came next.
            return SandboxCrash(str(error), self._container.cause_of_death() in _OOM_KILLS)
        at_limit = monitor.notice.memory_full or bool(monitor.exit and monitor.exit.memory_kills)
        return SandboxCrash(str(error), self._died_of_memory(error, at_limit=at_limit))

    def _died_of_memory(self, error: BrokenChannel, *, at_limit: bool) -> bool:
        """Whether an OOM kill broke the channel. `at_limit`: memory was known to be nearly full.

        If the program can stop or kill its supervisor, it gets the blame. If it cannot, a timeout
        or an unexplained kill is our fault, and raises `EngineError`.
        """
        cause = self._container.cause_of_death()
        if self._shielded:
            if isinstance(error, ChannelTimeout):
                raise EngineError(f"The sandbox or the connection to it stalled: {error}.")
            if cause in ("memory", "killed") and not at_limit:
                raise EngineError(
                    "The container was killed below its memory limit; the worker's host may be out "
                    "of memory, so check SANDPOOL_WORKER_MEMORY_MB."
                )
            return cause != "program"
        return cause in _OOM_KILLS

    def preload(self, modules: Iterable[str]) -> None:
        assert not self._has_run
        with suppress(BrokenChannel):  # The next step finds that out.
            self._channel.send(protocol.LOAD, " ".join(modules).encode())

    def save(self, files: Mapping[str, LazyBytes], limits: Limits, script: str = "") -> None:
        self._idle = False
        # The files, and the copy of them and of whatever a compiler has left.
        further_bytes = 2 * _footprint(files) + max(0, self.held_bytes - self._bare_bytes)
        self._trusted_bytes += further_bytes
        needed_bytes = self.held_bytes + further_bytes + SLACK_BYTES
        if script or needed_bytes > self._container.size.memory_bytes:
            self.fit(limits, further_bytes)
        try:
            self._send(
                chain(_file_frames(files), [protocol.encode(protocol.SAVE, script.encode())])
            )
            self._note_memory(self._await_memory(), limits)
        except BrokenChannel as error:
            if self._has_run:
                self._died_of_memory(error, at_limit=self._overfull)
                raise CheckpointTooLarge from None
            raise self._failure("failed before the program started", error) from None
        self._checkpoint = self.held_bytes, self._trusted_bytes
        self._idle = True

    def reset(self) -> bool:
        if not self._idle:
            return False
        self._idle = False
        saved_bytes, self._trusted_bytes = self._checkpoint
        try:
            if not self._resetting:
                self._channel.send(protocol.RESET)
            self._resetting = False
            self.held_bytes = self._await_memory()
        except BrokenChannel:
            return False
        self._idle = self.held_bytes <= saved_bytes + _DRIFT_BYTES
        return self._idle

    def close(self) -> None:
        self.in_step = False
        self._container.destroy(force=not self._idle)

    def _send_step(self, step: Step) -> Step:
        """Start the step. A stdin that is sent along is dropped from the step returned."""
        further_bytes = step.call.uncharged_bytes if step.call else _footprint(step.files)
        further_bytes += EXACT_HEADROOM_BYTES * step.exact_memory
        self.fit(step.limits, further_bytes + step.stdin.size_bytes * step.stdin_is_file)
        self._trusted_bytes += _footprint(step.files)
        frames = chain(_file_frames(step.files), [_run_frame(step, self._container.capabilities)])
        if step.stdin_is_file or step.stdin.size_bytes <= protocol.CHUNK_BYTES:
            frames = chain(frames, _frames(protocol.STDIN, step.stdin))
            step = replace(step, stdin=LazyBytes.of(b""))
        self._send(frames)
        kind, _ = self._channel.expect((protocol.BEGUN, protocol.NO_COMMAND), _REPLY_TIMEOUT_S)
        if kind == protocol.NO_COMMAND:
            command = " ".join(step.argv[:1])
            raise EngineError(f"{command} is missing from the image; correct the runtime's table.")
        return step

    def _send(self, frames: Iterable[bytes]) -> None:
        """Small frames are joined into one write."""
        pending = bytearray()
        for frame in frames:
            if len(pending) >= protocol.CHUNK_BYTES:
                self._container.send(bytes(pending))
                pending.clear()
            pending += frame
        self._container.send(bytes(pending))

    def _await_memory(self) -> int:
        _, payload = self._channel.expect((protocol.READY,), _REPLY_TIMEOUT_S)
        return protocol.parse(protocol.MemoryReport, payload).held_bytes

    def _note_memory(self, reported_bytes: int, limits: Limits) -> None:
        """The report is untrusted once code has run, so cap it at what the workspace holds."""
        self.held_bytes = min(reported_bytes, self._trusted_bytes + limits.disk_mb * MIB)
        # The container may then be sized too small for what the job itself has left in it.
        self._overfull = reported_bytes > self.held_bytes

    def _failure(self, what: str, error: BrokenChannel) -> EngineError:
        lines = self._container.diagnostics().strip().splitlines()
        reason = escape_unprintable(lines[-1][:300]) if lines else error
        return EngineError(f"The sandbox {what}: {reason}.")


def _outcome(exit_info: ExitInfo, monitor: StepMonitor) -> StepOutcome:
    stdout, stderr = (bytes(capture.kept) for capture in monitor.captures.values())
    input_ended = bool(monitor.exit and monitor.exit.input_ended)
    return StepOutcome(exit_info, stdout, stderr, bytes(monitor.rich), input_ended)


def _footprint(files: Mapping[str, LazyBytes]) -> int:
    return footprint_bytes(source.size_bytes for source in files.values())


def _file_frames(files: Mapping[str, LazyBytes]) -> Iterable[bytes]:
    for path, source in files.items():
        yield protocol.encode_json(protocol.FILE, path=path, size=source.size_bytes)
        yield from _frames(protocol.DATA, source)


def _frames(kind: bytes, source: LazyBytes) -> Iterable[bytes]:
    return (protocol.encode(kind, piece) for piece in protocol.split_chunks(source.chunks()))


def _run_frame(step: Step, capabilities: Capabilities) -> bytes:
    """On a guest kernel the supervisor has no cgroup, and limits memory and processes itself."""
    guest, processes = not capabilities.shows_cgroup, step.limits.processes
    own = {"memory_bytes": step.limits.memory_mb * MIB, "processes": processes}
    our_tasks = 1 if guest else capabilities.own_uid_tasks
    return protocol.encode_json(
        protocol.RUN,
        argv=step.argv,
        call=step.call and vars(step.call),
        env=dict(step.env),
        fork=step.fork,
        echo_last=step.echo_last,
        buffered=step.buffered,
        stdin="file" if step.stdin_is_file else "live" if step.live_stdin or step.side else "pipe",
        side=step.side and step.side.role,
        most_waited_s=step.side and step.side.most_waited_s,
        stdin_bytes=step.stdin.size_bytes,
        timeout_s=step.limits.timeout_s,
        most_stalled_s=most_stalled_s(step),
        cpu_s=step.limits.cpu_s,
        cpus=step.limits.cpus,
        open_files=step.limits.open_files,
        stack_kb=step.limits.stack_kb,
        exact_memory_bytes=own["memory_bytes"] if step.exact_memory and not guest else None,
        processes=processes,
        user_tasks=processes + our_tasks if our_tasks else None,
        then_reset=step.then_reset,
        guest=own if guest else None,
        collect=file_bounds(step.limits) if step.collect else None,
    )
