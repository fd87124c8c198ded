"""The clock behind `timeout_s`: wall time, minus delays that are not the program's fault.

Such a delay is called a stall. It has three causes:

- The worker is behind: it has not taken the program's output, or not delivered its input.
- The program waits for a processor, although it has not used up its own `cpus`.
- The whole sandbox does not run, as when it is paused or the host is thrashing.
"""

from __future__ import annotations

import os
import time

from supervisor import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The period of the cgroup's CPU quota. A shorter run is never sampled, and so costs nothing.
_SAMPLE_EVERY_S = 0.1
# Sampling reads every thread. With hundreds of them it is done less often, to stay under 2%.
_SAMPLE_COST_FACTOR = 50
# The supervisor ticks every 20 ms. A longer gap than this means that it was not running.
_LONGEST_TICK_S = 0.25
# The most unexplained delay that one sample may carry over to the next.
_MOST_CARRIED_S = 1.0


class ProgramClock:
    """Measures how long a run has been stalled. Call `tick` after every wait."""

    def __init__(
        self, cpus: float, used_cpu_s: Callable[[], float], older: procfs.ThreadTimes
    ) -> None:
        """`older` holds the threads that already exist, whose past is not counted."""
        self.started = self._ticked = self._sampled = time.monotonic()
        self.stalled_s = 0.0
        self.blocked_s = 0.0
        """Total time so far in which the worker was behind."""
        self._cpus = cpus
        self._used_cpu_s = used_cpu_s
        self._threads = older
        self._still_waits = False
        self._sample_at = self.started + _SAMPLE_EVERY_S
        self._cpu_at_sample_s = self._blocked_at_sample_s = self._absent_s = self._carried_s = 0.0

    def tick(self, worker_was_behind: bool) -> None:
        """Account for the time since the last tick."""
        now = time.monotonic()
        step_s, self._ticked = now - self._ticked, now
        if worker_was_behind:
            self.blocked_s += step_s
        elif step_s > _LONGEST_TICK_S:
            self._absent_s += step_s
        if now >= self._sample_at:
            self._sample()

    def has_passed(self, limit_s: float) -> bool:
        """Whether the time so far, without stalls, exceeds the limit."""
        if self._ticked - self.started - self.stalled_s <= limit_s:
            return False
        if self._sampled < self._ticked:
            self._sample()
        return self._ticked - self.started - self.stalled_s > limit_s and not self._still_waits

    def _sample(self) -> None:
        """Add the stall since the last sample."""
        cost_s = time.process_time()
        window_s, self._sampled = self._ticked - self._sampled, self._ticked
        cpu_s = self._used_cpu_s() - self._cpu_at_sample_s
        self._cpu_at_sample_s += cpu_s
        ran_s, delay_s = self._scheduled()
        runnable = procfs.any_thread_is_runnable(self._threads)
        # Assume that threads which have exited waited in the same proportion as the others.
        delay_s *= max(1.0, cpu_s / ran_s) if ran_s else 1

        # Threads also wait for each other and for their own CPU quota, which is not a stall. So
        # count at most the time in which CPU that they were entitled to went unused.
        wanted = max(1.0, (cpu_s + delay_s) / window_s)
        lost_s = self._carried_s + window_s
        lost_s -= cpu_s / min(wanted, self._cpus, os.cpu_count() or 1)
        starved_s = max(0.0, min(lost_s, max(delay_s, self._absent_s)))
        blocked_s = self.blocked_s - self._blocked_at_sample_s
        stalled_s = max(starved_s, min(window_s, starved_s + blocked_s))
        self.stalled_s += stalled_s

        # The kernel reports a wait only once it is over, so a runnable thread may yet explain more.
        most_s = _MOST_CARRIED_S if runnable else 0
        self._carried_s = max(-_SAMPLE_EVERY_S, min(lost_s - stalled_s, most_s))
        self._still_waits = runnable and not ran_s
        self._blocked_at_sample_s, self._absent_s = self.blocked_s, 0.0
        cost_s = time.process_time() - cost_s
        self._sample_at = self._ticked + max(_SAMPLE_EVERY_S, _SAMPLE_COST_FACTOR * cost_s)

    def _scheduled(self) -> tuple[float, float]:
        """The live threads' time on a CPU, and waiting for one, since the last sample."""
        before, self._threads = self._threads, procfs.thread_times()
        ran_s = delay_s = 0.0
        for thread, (its_ran_s, its_delay_s) in self._threads.items():
            ran_before_s, delay_before_s = before.get(thread, (0, 0))
            ran_s += max(0, its_ran_s - ran_before_s)
            delay_s += max(0, its_delay_s - delay_before_s)
        return ran_s, delay_s
