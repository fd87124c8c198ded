"""A session's long-lived child: its Python interpreter, or its shell."""

from __future__ import annotations

import os

from supervisor.child import become_program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INTERPRETER = os.path.join(os.path.dirname(__file__), "interpreter.py")
# A command is sourced, so that its variables are global and an interrupt can return from it.
# The DEBUG trap goes on returning from each function that the interrupt came in, and the inner
# loop takes a stray `break` or `continue`. `set -eux` holds for one command, and not for the next.
# The `>` that invites an interrupt is sent from sourced text too, so there is one to return from.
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


class Resident:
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
        """To all that it has started too, as a terminal's Ctrl-C does."""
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
