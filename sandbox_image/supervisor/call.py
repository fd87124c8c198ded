"""One call to a resident. It is a run that ends with a reply, and leaves every process alive."""

from __future__ import annotations

import os
import signal
import time

from supervisor.meters import thread_times
from supervisor.run import Run, read_ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from supervisor.resident import Resident

_OBEY_INTERRUPT_WITHIN_S = 2
# A subshell that is being forked can miss an interrupt, and so can a Python that is about to block.
_INTERRUPT_AGAIN_S = 0.7
_STOP_WITHIN_S = 4  # Even if it is slow to begin. The worker waits a second longer.
# Until it has sent this, a resident ignores an interrupt, as one meant for the last command.
_BEGUN = b">"


class Call(Run):
    """The step's standard input is the command."""

    def send_to(self, resident: Resident, outputs: dict[int, bytes]) -> None:
        self._resident = resident
        self._has_begun = self._replied = False
        self._interrupts_owed = 0
        self._interrupt_at = 0.0
        self._kill_at = float("inf")
        self._begin_measuring(thread_times())
        self._pid = resident.pid
        # Copies, since a run closes its descriptors.
        self._stdin_fd = os.dup(resident.commands_fd)
        self._outputs = {os.dup(fd): kind for fd, kind in outputs.items()}
        self._handlers[resident.replies_fd] = self._on_reply

    def follow(self) -> None:
        while self._status is None:
            self._turn()
            owes = self._interrupts_owed and time.monotonic() >= self._interrupt_at
            if self._status is None and owes and self._has_begun:
                self._interrupts_owed -= 1
                self._interrupt_at = time.monotonic() + _INTERRUPT_AGAIN_S
                self._resident.signal(signal.SIGINT)
                self._kill_soon()
            if self._status is None and time.monotonic() > self._kill_at:
                self._resident.signal(signal.SIGKILL)
        self._peak_kb = max(self._peak_kb, self._resident.peak_kb())

    def report(self) -> dict[str, object]:
        # A background process may never stop writing, so take only what a pipe can hold.
        for fd in list(self._outputs):
            self._forward(fd)
            os.close(fd)
        self._outputs.clear()
        return {
            **super().report(),
            "stopped_for": self._stopped_for,
            "state_lost": not self._replied,
        }

    def _on_reply(self) -> None:
        reply = read_ready(self._resident.replies_fd)
        if reply == b"":  # It has closed the pipe, or is ending. Either way it is of no more use.
            del self._handlers[self._resident.replies_fd]
            self._kill_soon()
        elif reply:
            self._has_begun |= reply.startswith(_BEGUN)
            code = reply.removeprefix(_BEGUN).strip()
            if code.isdigit() and self._status is None:
                self._replied = True
                self._status, self._ended = (int(code[:4]) & 0xFF) << 8, time.monotonic()

    def _stop(self, reason: str) -> None:
        if self._status is None and self._stopped_for is None:
            self._stopped_for = reason
            self._interrupts_owed = 2
            self._kill_at = 0 if reason == "memory" else time.monotonic() + _STOP_WITHIN_S

    def _kill_soon(self) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + _OBEY_INTERRUPT_WITHIN_S)
