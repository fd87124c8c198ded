"""Monitors a running step: sends its input, caps its output, and enforces its deadline."""

from collections.abc import Iterator
from typing import Literal

from sandpool.formatting import KIB, MIB
from sandpool.models.result import STREAMS, Stream
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.interface import EngineError, Observer, Step
from sandpool_worker.sandbox.link import Link
from sandpool_worker.sandbox.protocol import BrokenChannel, ChannelTimeout, FrameChannel

StopReason = Literal["cancel", "timeout", "flood"]

_POLL_S = 0.1
# The supervisor stops the program on time. This deadline is for when it fails to.
_OVERTIME_S = 0.5
_EXIT_TIMEOUT_S = 3
_INTERRUPT_GRACE_S = 2
_SLOW_PING_S = 0.5
_STALL_ALLOWANCE_S = 60
# A program that computes this long past its deadline has starved its supervisor of CPU.
_STARVATION_S = 2
_IDLE_CPU_S = 0.05
_STDIN_WINDOW_BYTES = 256 * KIB
_TAIL_BYTES = 8 * KIB
_RICH_BYTES = 40 * MIB
"""More than the interpreter sends for one call."""


def flood_bytes(step: Step) -> int:
    """The output at which a program is stopped. It is truncated earlier, at `output_bytes`."""
    cap_bytes = step.limits.output_bytes
    return max(10 * cap_bytes, cap_bytes + MIB, 2 * step.expected_bytes)


def most_stalled_s(step: Step) -> float:
    """For how long a step may be held up, beyond its timeout, before that counts as our fault."""
    waited_s = step.side.most_waited_s if step.side else 0
    return step.limits.timeout_s + _STALL_ALLOWANCE_S + waited_s


def _stdin_payloads(step: Step) -> Iterator[bytes | None]:
    """The payload of each STDIN frame, and None whenever the next is not there yet."""
    yield from protocol.split_chunks(step.stdin.chunks())
    if live := step.side.stdin if step.side else step.live_stdin:
        for data in iter(live.take, None):
            yield from protocol.split_chunks([data]) if data else [None]
        yield b""


class StreamCapture:
    """One output stream: its start up to the cap, and its last few lines."""

    def __init__(self, step: Step) -> None:
        self.kept = bytearray()
        self.tail = b""
        self.total_bytes = 0
        self._cap_bytes = step.limits.output_bytes
        self._flood_bytes = flood_bytes(step)

    @property
    def truncated(self) -> bool:
        return self.total_bytes > self._cap_bytes

    @property
    def flooded(self) -> bool:
        return self.total_bytes > self._flood_bytes

    def add(self, data: bytes) -> bytes:
        """Record output, and return the part that is within the cap."""
        within = data[: self._cap_bytes - len(self.kept)]
        self.kept += within
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self.total_bytes += len(data)
        return within


class StepMonitor:
    """Follows one step until it exits. Its state stays valid if the channel breaks."""

    def __init__(self, channel: FrameChannel, step: Step, observer: Observer) -> None:
        self.captures = {stream: StreamCapture(step) for stream in STREAMS}
        self.rich = bytearray()
        self.exit: protocol.Exit | None = None
        self.notice = protocol.Notice()
        """The supervisor's latest report on the step, which in the end is its exit."""
        self.stopped_for: StopReason | None = None
        """Why the worker wants the step to end."""
        self.is_cancelled = False
        """Set this to stop the step, as its observer can."""
        self._noticed_at_s = self._cpu_when_overdue_s = self._cpu_last_seen_s = 0.0
        self._channel = channel
        self._container = channel.container
        self.step = step
        self._observer = observer
        self._started = channel.now()
        self._give_up_at = float("inf")
        self._stdin = _stdin_payloads(step)
        self._unread_bytes = 0

    @property
    def elapsed_s(self) -> float:
        return self._channel.now() - self._started

    @property
    def _overdue(self) -> bool:
        """A supervisor that still reports is at work, however late its notices arrive."""
        timeout_s = self.step.limits.timeout_s
        due_s = max(timeout_s + self.notice.stalled_s, self._noticed_at_s)
        return self.elapsed_s > min(due_s, timeout_s + most_stalled_s(self.step)) + _OVERTIME_S

    def fileno(self) -> int:
        return self._container.fileno()

    def await_exit(self) -> None:
        """Return at the step's exit, or raise `BrokenChannel` or `EngineError`."""
        while self.exit is None:
            self.send()
            self._catch_up(self._poll())

    def send(self) -> None:
        """Pass on what input there is, and stop the step if it must be stopped."""
        if self.step.side and not self._overdue:
            self._send_pulse(self.step.side.stdin)
        self._send_stdin()
        self._enforce()

    def receive(self) -> bool:
        """Handle the frames of one read, without waiting. Returns whether there may be more."""
        buffered_bytes = self._channel.buffered_bytes
        self._catch_up(first := self._channel.poll(0))
        return bool(first) or self._channel.buffered_bytes > buffered_bytes

    def _catch_up(self, frame: tuple[bytes, bytes] | None) -> None:
        """Handle this frame and the others of its read, so as to act only on the latest news.

        If a worker that is behind relayed each of a checker's pulses, they could come faster than
        they left, and the program would be charged for the growing delay.
        """
        while frame:
            self._handle(*frame)
            frame = None if self.exit else self._channel.take_buffered()

    def _poll(self) -> tuple[bytes, bytes] | None:
        if live := self.step.live_stdin:
            return self._channel.poll_until_woken(_POLL_S, live.fileno())
        return self._channel.poll(_POLL_S)

    def _handle(self, kind: bytes, payload: bytes) -> None:
        side = self.step.side
        if kind in (protocol.STDOUT, protocol.STDERR):
            stream: Stream = "stdout" if kind == protocol.STDOUT else "stderr"
            capture = self.captures[stream]
            offset = capture.total_bytes
            if within := capture.add(payload):
                self._observer.on_output(stream, offset, within)
            if capture.truncated and not capture.flooded:
                self._observer.on_excess(stream, payload[len(within) :])
            if side and stream == "stdout" and not capture.flooded:
                side.stdout.write(payload)
        elif kind == protocol.PULSE and side and side.role == "checker":
            side.stdout.pulse = "busy" if payload == b"busy" else "idle"
        elif kind == protocol.RICH and self.step.call:
            self.rich += payload[: _RICH_BYTES - len(self.rich)]
        elif kind == protocol.FED and payload.isdigit() and len(payload) < 10:
            self._unread_bytes = max(0, self._unread_bytes - int(payload))
        elif kind == protocol.NOTICE:
            self.notice = protocol.parse(protocol.Notice, payload)
            self._noticed_at_s = self.elapsed_s
        elif kind == protocol.EXIT:
            self.exit = self.notice = protocol.parse(protocol.Exit, payload)
        else:
            raise BrokenChannel("it sent a frame out of turn")

    def _send_pulse(self, link: Link) -> None:
        """It goes ahead of the input, which the program may never read.

        It tells the program's clock that no answer is held back, so it stops when the input does.
        """
        pulse, link.pulse = link.pulse, None
        if pulse:
            self._send_input(protocol.PULSE, pulse.encode())

    def _send_stdin(self) -> None:
        """Flow control, so that the supervisor buffers little and can always read a KILL."""
        while self._unread_bytes < _STDIN_WINDOW_BYTES and not self._overdue:
            if (piece := next(self._stdin, None)) is None:
                return
            self._send_input(protocol.STDIN, piece)
            self._unread_bytes += len(piece)

    def _send_input(self, kind: bytes, payload: bytes) -> None:
        try:
            self._channel.send(kind, payload)
        except ChannelTimeout:  # The frame may be half sent, so nothing can follow it.
            raise
        except BrokenChannel:  # Its last frames may still be there to read.
            self._stdin = iter(())

    def _enforce(self) -> None:
        if self.stopped_for in (None, "timeout"):
            self._choose_stop()
        if self._channel.now() > self._give_up_at:
            if not self._await_connection() and not self._is_still_computing():
                raise ChannelTimeout("it did not stop the program")
            self._expect_exit()

    def _choose_stop(self) -> None:
        flooded = any(capture.flooded for capture in self.captures.values())
        if (cancelled := self.is_cancelled or self._observer.should_stop()) or flooded:
            self.stopped_for = "cancel" if cancelled else "flood"
            self._expect_exit()
            self._channel.send(protocol.KILL)
        elif not self._overdue:  # A notice of a stall may have moved the deadline.
            self.stopped_for, self._give_up_at = None, float("inf")
        elif self.stopped_for is None:
            # No KILL: a working supervisor needs none, and only it knows whether time is really up.
            self.stopped_for = "timeout"
            self._await_connection()
            if self._container.capabilities.measures_cpu:
                self._cpu_when_overdue_s = self._cpu_last_seen_s = self._container.cpu_s()
            self._expect_exit()

    def _is_still_computing(self) -> bool:
        """Whether an overdue container is busy, and worth another wait.

        Hundreds of busy processes can keep their supervisor off the processor. That is not our
        stall, so after a grace period this raises `BrokenChannel`, and the step times out.
        """
        if self.stopped_for != "timeout" or not self._container.capabilities.measures_cpu:
            return False
        limits = self.step.limits
        before_s, self._cpu_last_seen_s = self._cpu_last_seen_s, self._container.cpu_s()
        if self._cpu_last_seen_s - self._cpu_when_overdue_s > _STARVATION_S * min(1, limits.cpus):
            raise BrokenChannel("it left its supervisor no time to stop it")
        within_allowance = self.elapsed_s < limits.timeout_s + most_stalled_s(self.step)
        return within_allowance and self._cpu_last_seen_s - before_s > _IDLE_CPU_S

    def _expect_exit(self) -> None:
        # The supervisor shares the program's CPU allowance.
        self._give_up_at = self._channel.now() + _EXIT_TIMEOUT_S / min(1, self.step.limits.cpus)
        self._give_up_at += _INTERRUPT_GRACE_S if self.step.call else 0

    def _await_connection(self) -> bool:
        """Wait until the connection carries data, and return whether it had stalled."""
        asked_at = self._channel.now()
        self._container.ping()
        stalled = self._channel.now() - asked_at > _SLOW_PING_S
        if stalled and self.elapsed_s > self.step.limits.timeout_s + most_stalled_s(self.step):
            raise EngineError("The connection to the container kept stalling.")
        return stalled
