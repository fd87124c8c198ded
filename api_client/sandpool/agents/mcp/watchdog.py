"""Closes the MCP server's session if the server is killed.

An embedded stack dies with the server, but a shared worker would keep the session until it idled
out.
"""

import subprocess
import sys
from contextlib import suppress

from sandpool import Client, SandpoolError

# Reads session ids from a pipe, which closes however the server dies, then closes the last one.
_WAIT = 'while read -r line; do id=$line; done; [ -z "$id" ] || exec "$@" "$id"'


class SessionWatchdog:
    """A child process that outlives the server to close its session."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Hosts kill the whole process group.
        )

    def watch(self, session_id: str) -> None:
        """Watch this session in place of any earlier one."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{session_id}\n".encode())

    def dismiss(self) -> None:
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    with suppress(SandpoolError), Client() as client:
        client.session(id=sys.argv[1]).close()
