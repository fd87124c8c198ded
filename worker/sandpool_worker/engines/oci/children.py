"""Starts OCI runtimes, and waits for them and for the processes that they leave to the worker."""

import os
import select
import socket
import subprocess
from collections.abc import Collection
from contextlib import suppress

from sandpool_worker.engines.oci import linux


def spawn(argv: list[str], channel: socket.socket, errors: socket.socket) -> int:
    """Start an OCI runtime, and return its process id. Its container becomes our child too."""
    linux.adopt_orphans()
    process = subprocess.Popen(
        argv,
        stdin=channel.fileno(),
        stdout=channel.fileno(),
        stderr=errors.fileno(),
        env={"PATH": os.defpath},
        start_new_session=True,  # So that Ctrl-C reaches only the worker.
    )
    process.returncode = 0  # The caller reaps it, so `subprocess` must not.
    return process.pid


def await_exit(pid: int, timeout_s: float, *, reap: bool) -> "os.waitid_result | None":
    """How a child ended, or None if it is still running. Raises `OSError`."""
    pidfd = os.pidfd_open(pid)
    try:
        ended = select.poll()
        ended.register(pidfd, select.POLLIN)
        ended.poll(timeout_s * 1000)
    finally:
        os.close(pidfd)
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | (0 if reap else os.WNOWAIT))


def reap_helpers() -> None:
    """Reap the process that crun leaves at each start.

    It is in another session than ours, and unlike a runtime or a container it does not lead one.
    """
    for pid in _children():
        with suppress(OSError):
            if os.getsid(pid) not in (pid, os.getsid(0)):
                os.waitpid(pid, os.WNOHANG)


class ZombieReaper:
    """Reaps the adopted processes that nothing waits for, such as the helpers of a killed runsc."""

    def __init__(self) -> None:
        self._suspects: set[int] = set()

    def reap(self, awaited: Collection[int | None]) -> None:
        """A zombie goes once two calls in a row have found it, since its waiter may be slow."""
        found = {pid for pid in _children() if pid not in awaited and _is_adopted_zombie(pid)}
        for pid in found & self._suspects:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        self._suspects = found - self._suspects


def _children() -> list[int]:
    """The kernel gives an orphan to the main thread."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb", buffering=0) as file:
            return list(map(int, file.readall().split()))
    except FileNotFoundError:
        return []


def _is_adopted_zombie(pid: int) -> bool:
    """The programs that the worker runs for itself share its session, and have their own waiter."""
    try:
        ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        return ended and os.getsid(pid) != os.getsid(0)
    except OSError:
        return False
