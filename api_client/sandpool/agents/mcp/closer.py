"""Closes the server's session if the server is killed outright.

An embedded stack dies with its owner. Any other worker would keep the session until it idled out.
"""

import subprocess
import sys
from contextlib import suppress

from sandpool import Client, SandpoolError

# Only the server writes to its standard input, which therefore ends however the server does.
_WAIT = 'while read -r line; do id=$line; done; [ -z "$id" ] || exec "$@" "$id"'


class Closer:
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
        """This session takes the place of any earlier one."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{session_id}\n".encode())

    def dismiss(self) -> None:
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    with suppress(SandpoolError), Client() as client:
        client.session(id=sys.argv[1]).close()
