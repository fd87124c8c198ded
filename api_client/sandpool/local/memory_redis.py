"""Stands in for redis-server where that is not installed. Usage: python -m ... SOCKET_PATH"""

import itertools
import os
import socket
import sys
from typing import Any

from fakeredis import TcpFakeServer


class _UnixFakeServer(TcpFakeServer):
    """On a Unix socket, since any local user could connect to a TCP port."""

    address_family = socket.AF_UNIX
    daemon_threads = True
    request_queue_size = 128
    _numbers = itertools.count()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, _ = self.socket.accept()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * 1024 * 1024)
        return connection, ("local", next(self._numbers))  # fakeredis tells clients by address.


if __name__ == "__main__":
    os.umask(0o177)
    address: Any = sys.argv[1]
    _UnixFakeServer(address).serve_forever()
