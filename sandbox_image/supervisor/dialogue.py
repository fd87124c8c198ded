"""The two sides of a dialogue: a program and its interactive checker, each in its own container.

The worker relays what each prints to the other's input. It also relays pulses, which let each
side's clock leave out its waiting, while a deadlock still counts against the program.
"""

from __future__ import annotations

import time

from supervisor import channel as frames
from supervisor import procfs
from supervisor.channel import CHUNK_BYTES
from supervisor.run import ProgramRun

# The payloads of a PULSE. A checker sends the first two. The worker sends one of the others when
# the other side has ended.
_BUSY, _IDLE, _ENDED, _FAILED = b"busy", b"idle", b"ended", b"failed"
_PULSE_EVERY_S = 0.02
# Without a pulse for this long, the worker or the checker's container is held up.
_SILENCE_S = 0.1
# A checker has dealt with the input that it has once its threads have all slept for this long, one
# of them in a read.
_READING_S = 0.02
# Any other sleep may be for input too, as in epoll, but may also be for a file on a slow mount.
_SLEEPING_S = 0.5
# One that polls for input never sleeps, so it gets the end of its input after this much CPU time.
_MOST_SETTLING_CPU_S = 1.0
_SETTLING_WAIT_S = 0.002


class _Side(ProgramRun):
    """A run whose output and input are passed on at once."""

    _pause_after_short_read_s = 0.0
    _others_end = b""
    """The pulse that said how the other side ended. Empty while that runs."""
    _unacknowledged_bytes = 0

    def start(self, private: list[int], stdin_file: int | None) -> None:
        super().start(private, stdin_file)
        self._quiet_until = self._paused_until = 0.0

    def _handle_frame(self, kind: bytes, payload: bytes) -> None:
        super()._handle_frame(kind, payload)
        if kind == frames.PULSE and payload in (_ENDED, _FAILED):
            self._others_end = payload
        elif self._stdin:
            self._feed()

    def _acknowledge(self, fed_bytes: int) -> None:
        """A frame for each short line would double the traffic."""
        self._unacknowledged_bytes += fed_bytes
        if self._unacknowledged_bytes >= CHUNK_BYTES:
            super()._acknowledge(self._unacknowledged_bytes)
            self._unacknowledged_bytes = 0


class ProgramSide(_Side):
    """Its clock stops for the checker's turns, up to `most_waited_s` in all.

    A turn lasts from the program's latest output to the checker's answer. One that is still going
    on counts for as long as the checker computes. A program with a full input pipe is not waiting.
    """

    def start(self, private: list[int], stdin_file: int | None) -> None:
        super().start(private, stdin_file)
        self._turn_began = self._heard_at = self._started
        self._waited_s = 0.0

    def _forward(self, fd: int) -> int:
        is_stdout = self._outputs[fd] == frames.STDOUT
        size_bytes = super()._forward(fd)
        if is_stdout and size_bytes:
            self._turn_began = self._turn_time()
        return size_bytes

    def _handle_frame(self, kind: bytes, payload: bytes) -> None:
        had_input = bool(self._stdin)
        super()._handle_frame(kind, payload)
        self._heard_at, now = time.monotonic(), self._turn_time()
        if had_input:
            self._turn_began = now
        elif kind == frames.STDIN and payload:
            self._stop_clock(now - self._turn_began)
        elif kind == frames.PULSE and payload == _BUSY:
            self._stop_clock(min(now - self._turn_began, _SILENCE_S))

    def _turn_time(self) -> float:
        """Stands still while the worker is behind, since the clock stops for that already."""
        return time.monotonic() - self._clock.blocked_s

    def _stop_clock(self, for_s: float) -> None:
        """For this much of the turn. The answer accounts for the rest."""
        for_s = max(0.0, for_s)
        self._turn_began += for_s
        for_s = min(for_s, self._step["most_waited_s"] - self._waited_s)
        self._waited_s += for_s
        self._clock.stalled_s += for_s

    def _input_is_late(self) -> bool:
        is_silent = time.monotonic() - self._heard_at >= _SILENCE_S
        return is_silent and not self._others_end and not self._stdin


class CheckerSide(_Side):
    """Until the program ends, its clock counts only its CPU time.

    After a program has failed, the checker's input ends only once the checker has dealt with all
    that came before. So whether it rejects before that end does not depend on which side is faster.
    """

    _pulsed_at = _settling_cpu_s = 0.0
    _busy_at: float | None = None
    """When it was last seen busy. None until all that the program printed is in the pipe."""
    _input_ended = False

    def report(self) -> dict[str, object]:
        return {**super().report(), "input_ended": self._input_ended}

    def _poll(self) -> None:
        super()._poll()
        now = time.monotonic()
        if self._status is not None:
            return
        if not self._others_end and now >= self._pulsed_at + _PULSE_EVERY_S:
            self._pulse(now)
        elif self._busy_at is not None and self._stdin_fd is not None:
            self._end_input_if_settled(now, self._busy_at)

    def _pulse(self, now: float) -> None:
        self._pulsed_at = now
        self._clock.stalled_s = max(self._clock.stalled_s, now - self._started - self._cpu_s())
        if self._channel.unsent_bytes < CHUNK_BYTES:
            busy = procfs.another_thread_is_runnable()
            self._channel.send(frames.PULSE, _BUSY if busy else _IDLE)

    def _close_stdin_if_fed(self) -> None:
        if self._stdin_is_live or self._stdin:
            return
        if self._others_end == _FAILED:
            self._busy_at, self._settling_cpu_s = time.monotonic(), self._cpu_s()
            self._wait_s = _SETTLING_WAIT_S
        else:
            self._end_input()

    def _end_input_if_settled(self, now: float, busy_at: float) -> None:
        if procfs.another_thread_is_runnable():
            self._busy_at = busy_at = now
        is_polling = self._cpu_s() - self._settling_cpu_s > _MOST_SETTLING_CPU_S
        is_reading = now - busy_at > _READING_S and procfs.another_thread_reads_a_pipe()
        if is_reading or is_polling or now - busy_at > _SLEEPING_S:
            self._on_child_exit()  # A process that has just exited is not runnable either.
            self._end_input()

    def _end_input(self) -> None:
        self._input_ended = self._status is None
        self._wait_s = _PULSE_EVERY_S
        self._close_stdin()
