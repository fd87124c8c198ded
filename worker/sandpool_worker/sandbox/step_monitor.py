"""Follows a step from its start to its exit: input, output, and the wall clock."""

from collections.abc import Iterable, Iterator
from typing import Literal

from sandpool.formatting import KIB, MIB
from sandpool.models.result import STREAMS, Stream
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.channel import FrameChannel
from sandpool_worker.sandbox.interface import EngineError, Observer, Step
from sandpool_worker.sandbox.protocol import BrokenChannel, Silence

StopReason = Literal["cancel", "timeout", "flood"]

_LOOK_EVERY_S = 0.1
# The supervisor stops the program on time. This deadline is for when it cannot be relied on.
_OVERTIME_S = 0.5
_ANSWER_WITHIN_S = 3
_INTERRUPT_TAKES_S = 2
_SLOW_PING_S = 0.5
_STALL_ALLOWANCE_S = 60
# A program that computes this long past its deadline has left its supervisor no turn.
_CROWDED_OUT_S = 2
_IDLE_CPU_S = 0.05
_STDIN_WINDOW_BYTES = 256 * KIB
_TAIL_BYTES = 8 * KIB


def flood_bytes(step: Step) -> int:
    """A stream is cut at `output_bytes`, and its program is stopped only beyond this."""
    cap_bytes = step.limits.output_bytes
    return max(10 * cap_bytes, cap_bytes + MIB, 2 * step.expected_bytes)


def most_stalled_s(step: Step) -> float:
    """For how long a step may be held up, beyond its timeout, before that counts as our fault."""
    return step.limits.timeout_s + _STALL_ALLOWANCE_S


def pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces that fit a frame."""
    for chunk in chunks:
        for start in range(0, len(chunk), protocol.CHUNK_BYTES):
            yield chunk[start : start + protocol.CHUNK_BYTES]


class Capture:
    """The start of one stream, and its last few lines."""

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
        """Returns the part that is within the cap."""
        within = data[: self._cap_bytes - len(self.kept)]
        self.kept += within
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self.total_bytes += len(data)
        return within


class StepMonitor:
    """What is known of a step so far. It stays valid if the channel breaks."""

    def __init__(self, link: FrameChannel, step: Step, observer: Observer) -> None:
        self.captures = {stream: Capture(step) for stream in STREAMS}
        self.exit: protocol.Exit | None = None
        self.notice = protocol.Notice()
        """The latest news of the step, which is its exit once that has come."""
        self.stopped_for: StopReason | None = None
        """Why the worker wants the step to end."""
        self._cpu_when_overdue_s = self._cpu_last_seen_s = 0.0
        self._link = link
        self._step = step
        self._observer = observer
        self._started = link.now()
        self._give_up_at = float("inf")
        self._stdin = pieces(step.stdin.chunks())
        self._unfed_bytes = 0

    @property
    def elapsed_s(self) -> float:
        return self._link.now() - self._started

    @property
    def _overdue(self) -> bool:
        stalled_s = min(self.notice.stalled_s, most_stalled_s(self._step))
        return self.elapsed_s > self._step.limits.timeout_s + stalled_s + _OVERTIME_S

    def follow(self) -> None:
        """Return at the step's exit, or raise `BrokenChannel` or `EngineError`."""
        while self.exit is None:
            self._send_stdin()
            self._enforce()
            if frame := self._link.poll(_LOOK_EVERY_S):
                self._handle(*frame)

    def _handle(self, kind: bytes, payload: bytes) -> None:
        if kind in (protocol.STDOUT, protocol.STDERR):
            stream: Stream = "stdout" if kind == protocol.STDOUT else "stderr"
            capture = self.captures[stream]
            offset = capture.total_bytes
            if within := capture.add(payload):
                self._observer.on_output(stream, offset, within)
            if capture.truncated and not capture.flooded:
                self._observer.on_excess(stream, payload[len(within) :])
        elif kind == protocol.FED and payload.isdigit() and len(payload) < 10:
            self._unfed_bytes = max(0, self._unfed_bytes - int(payload))
        elif kind == protocol.NOTICE:
            self.notice = protocol.parse(protocol.Notice, payload)
        elif kind == protocol.EXIT:
            self.exit = self.notice = protocol.parse(protocol.Exit, payload)
        else:
            raise BrokenChannel("it sent a frame out of turn")

    def _send_stdin(self) -> None:
        """Only a window is ever unread, so the supervisor holds little and always hears KILL."""
        while self._unfed_bytes < _STDIN_WINDOW_BYTES and not self._overdue:
            if not (piece := next(self._stdin, None)):
                return
            try:
                self._link.container.send(protocol.encode(protocol.STDIN, piece))
            except Silence:  # Part of the frame may have left, so nothing can follow it.
                raise
            except BrokenChannel:  # Its last frames may still be there to read.
                self._stdin = iter(())
            self._unfed_bytes += len(piece)

    def _enforce(self) -> None:
        if self.stopped_for in (None, "timeout"):
            self._choose_stop()
        if self._link.now() > self._give_up_at:
            if not self._await_link() and not self._is_still_computing():
                raise Silence("it did not stop the program")
            self._expect_exit()

    def _choose_stop(self) -> None:
        flooded = any(capture.flooded for capture in self.captures.values())
        if self._observer.should_stop() or flooded:
            self.stopped_for = "cancel" if self._observer.should_stop() else "flood"
            self._expect_exit()
            self._link.container.send(protocol.encode(protocol.KILL))
        elif not self._overdue:  # A notice of a stall may have moved the deadline.
            self.stopped_for, self._give_up_at = None, float("inf")
        elif self.stopped_for is None:
            # No KILL: a working supervisor needs none, and only it knows whether time is really up.
            self.stopped_for = "timeout"
            self._await_link()
            if self._link.container.native:
                self._cpu_when_overdue_s = self._cpu_last_seen_s = self._link.container.cpu_s()
            self._expect_exit()

    def _is_still_computing(self) -> bool:
        """Whether an overdue container is busy, and worth another wait.

        Hundreds of busy processes can keep their supervisor off the processor. That is no stall of
        ours, so once they have had their time this raises `BrokenChannel`, and the step times out.
        """
        if self.stopped_for != "timeout" or not self._link.container.native:
            return False
        limits = self._step.limits
        before_s, self._cpu_last_seen_s = self._cpu_last_seen_s, self._link.container.cpu_s()
        if self._cpu_last_seen_s - self._cpu_when_overdue_s > _CROWDED_OUT_S * min(1, limits.cpus):
            raise BrokenChannel("it left its supervisor no time to stop it")
        within_allowance = self.elapsed_s < limits.timeout_s + most_stalled_s(self._step)
        return within_allowance and self._cpu_last_seen_s - before_s > _IDLE_CPU_S

    def _expect_exit(self) -> None:
        # The supervisor shares the program's CPU allowance.
        self._give_up_at = self._link.now() + _ANSWER_WITHIN_S / min(1, self._step.limits.cpus)
        self._give_up_at += _INTERRUPT_TAKES_S if self._step.call else 0

    def _await_link(self) -> bool:
        """Wait until the link carries data, and return whether it had stalled."""
        asked_at = self._link.now()
        self._link.container.ping()
        stalled = self._link.now() - asked_at > _SLOW_PING_S
        if stalled and self.elapsed_s > self._step.limits.timeout_s + most_stalled_s(self._step):
            raise EngineError("The connection to the container kept stalling.")
        return stalled
