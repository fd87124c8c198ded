"""A child process that dies with its parent, and reports when it is ready."""

import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sandpool import errors
from sandpool.errors import SandpoolError, StartupError

# Standard input is a pipe that only the parent writes to. When that closes, however the parent
# died, the watcher signals the process group, in which the command has taken the shell's place.
_WATCHED = 'exec 3<&0; (read _ <&3; kill -s "$0" 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
_START_WITHIN_S = 180


def python_module(name: str) -> list[str]:
    """The command that runs a module. -P keeps a user's redis.py from shadowing the library."""
    return [sys.executable, "-P", "-m", name]


def report_ready() -> None:
    """In the child: tell the parent that it serves now."""
    os.write(1, b"{}\n")


def report_failure(error: SandpoolError) -> None:
    """In the child: have the parent raise this error."""
    with suppress(OSError):
        os.write(1, json.dumps({"type": type(error).__name__, "text": str(error)}).encode() + b"\n")


class ChildProcess:
    """A child in its own Unix session, so Ctrl-C reaches only the parent, which stops it."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        *,
        log: Path | None,
        env: Mapping[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> None:
        self.name = name
        self._log = log
        self._stop_signal = stop_signal
        with open(log or os.devnull, "ab") as log_file:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, stop_signal.name.removeprefix("SIG"), *argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file if log else None,
                env=env,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def await_report(self) -> None:
        """Wait for the child's `report_ready`, or raise what it gave `report_failure`."""
        assert self._process.stdout is not None
        waiting = select.poll()
        waiting.register(self._process.stdout, select.POLLIN)
        if not waiting.poll(_START_WITHIN_S * 1000):
            raise self.failure("did not start in time")
        line = self._process.stdout.readline()
        if not line.startswith(b"{"):
            raise self.failure("did not start")
        if report := json.loads(line):
            kind = getattr(errors, report["type"], StartupError)
            raise (StartupError if kind is errors.QueueFull else kind)(report["text"])

    def failure(self, what: str) -> StartupError:
        lines = self._log.read_text(errors="replace").strip().splitlines() if self._log else []
        detail = f"its log ends: {lines[-1][:300]}" if lines else "see its output above."
        return StartupError(f"The embedded {self.name} {what}; {detail}")

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def wait(self, timeout_s: float) -> bool:
        """Whether it has ended within this time."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return not self.running

    def stop(self, timeout_s: float = 30) -> None:
        self.send(self._stop_signal)
        if not self.wait(timeout_s):
            self._process.kill()
            self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            pipe.close()  # This also lets the watcher go.
