"""A session's long-lived Python or shell process, and one call to it."""

from __future__ import annotations

import os
import signal
import time

from supervisor.child import become_program
from supervisor.procfs import thread_times
from supervisor.run import ProgramRun, read_ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KILL_AFTER_INTERRUPT_S = 2
# A subshell that is being forked can miss an interrupt, and so can a Python that is about to block.
_INTERRUPT_AGAIN_S = 0.7
_STOP_WITHIN_S = 4  # Even if the call has not begun. The worker waits a second longer.
# A REPL sends this when a command begins. It ignores an earlier interrupt, as meant for the last.
_BEGUN = b">"
_INTERPRETER = os.path.join(os.path.dirname(__file__), "interpreter.py")
# A command is sourced, so that its variables are global and an interrupt can return from it.
# The DEBUG trap goes on returning from each function that the interrupt came in, and the inner
# loop takes a stray `break` or `continue`. `set -eux` holds for one command, and not for the next.
# The `>` is sent from sourced text too, so that an interrupt always has something to return from.
_SHELL = """
__leave='builtin return 130 2>/dev/null'
while IFS= builtin read -r -d '' -u {commands} __command; do
  builtin trap - DEBUG
  builtin trap 'builtin set +e; builtin trap "$__leave" DEBUG; builtin return 130 2>/dev/null' INT
  for __once in 1; do
    builtin . /dev/fd/62 63<<<"$__command" {commands}<&- \\
      62<<<'builtin printf ">" >&{replies}; builtin . /dev/fd/63 62<&- {replies}>&-'
  done
  {{ builtin printf '%d\\n' "$?" >&{replies}; builtin set +eux; }} 2>/dev/null
done
"""


class ReplProcess:
    """A Python interpreter or a shell that reads commands from a pipe and replies on another."""

    def __init__(
        self, step: dict[str, Any], streams: list[int], private: list[int], last_figure: int
    ) -> None:
        commands, replies = os.pipe(), os.pipe()
        theirs = [commands[0], replies[1]]
        self.fds = [commands[1], replies[0]]
        self.commands_fd, self.replies_fd = self.fds
        for fd in theirs:
            os.set_inheritable(fd, True)
        if step["call"]["kind"] == "python":
            argv = ["python3", _INTERPRETER, *map(str, theirs), str(last_figure)]
        else:
            argv = ["bash", "-c", _SHELL.format(commands=theirs[0], replies=theirs[1])]
        self.pid = os.fork()
        if self.pid == 0:
            become_program({**step, "argv": argv}, streams, private + self.fds)
        for fd in theirs:
            os.close(fd)
        for fd in self.fds:
            os.set_blocking(fd, False)

    def is_alive(self) -> bool:
        try:
            return os.waitpid(self.pid, os.WNOHANG)[0] == 0
        except ChildProcessError:
            return False

    def signal(self, number: int) -> None:
        """Signal its whole process group, as Ctrl-C in a terminal does."""
        for send in (os.killpg, os.kill):  # Just after the fork it has no group yet.
            try:
                send(self.pid, number)
            except ProcessLookupError:
                continue
            return

    def peak_kb(self) -> int:
        try:
            with open(f"/proc/{self.pid}/status", "rb") as status:
                words = status.read().split()
            return int(words[words.index(b"VmHWM:") + 1])
        except (OSError, ValueError):
            return 0

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)


class ReplCall(ProgramRun):
    """A run that ends with the REPL's reply and leaves all processes alive. Stdin is the code."""

    def send_to(self, repl: ReplProcess, outputs: dict[int, bytes]) -> None:
        self._repl = repl
        self._has_begun = self._replied = False
        self._interrupts_left = 0
        self._interrupt_at = 0.0
        self._kill_at = float("inf")
        self._begin_measuring(thread_times())
        self._pid = repl.pid
        # Copies, since a run closes its descriptors.
        self._stdin_fd = os.dup(repl.commands_fd)
        self._outputs = {os.dup(fd): kind for fd, kind in outputs.items()}
        self._handlers[repl.replies_fd] = self._on_reply

    def follow(self) -> None:
        while self._status is None:
            self._poll()
            due = self._interrupts_left and time.monotonic() >= self._interrupt_at
            if self._status is None and due and self._has_begun:
                self._interrupts_left -= 1
                self._interrupt_at = time.monotonic() + _INTERRUPT_AGAIN_S
                self._repl.signal(signal.SIGINT)
                self._kill_soon()
            if self._status is None and time.monotonic() > self._kill_at:
                self._repl.signal(signal.SIGKILL)
        self._peak_kb = max(self._peak_kb, self._repl.peak_kb())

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
        reply = read_ready(self._repl.replies_fd)
        if reply == b"":  # It closed the pipe or is exiting, so it cannot reply any more.
            del self._handlers[self._repl.replies_fd]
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
            self._interrupts_left = 2
            self._kill_at = 0 if reason == "memory" else time.monotonic() + _STOP_WITHIN_S

    def _kill_soon(self) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + _KILL_AFTER_INTERRUPT_S)
