"""A port in front of the API server, so that one worker can lose it."""

import socket
import threading
from contextlib import suppress

from tests.support.cluster.node import NODE_IP


class ApiProxy:
    """Give `address` to a worker as its server. It keeps its port through `stop` and `start`."""

    def __init__(self):
        self._port = 0
        self._sockets = []

    @property
    def address(self):
        return f"{NODE_IP}:{self._port}"

    def start(self):
        listener = socket.create_server((NODE_IP, self._port))
        self._port, self._sockets = listener.getsockname()[1], [listener]
        self._acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
        self._acceptor.start()

    def stop(self):
        """Break every connection, and refuse new ones."""
        if self._sockets:
            self._sockets[0].shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection((NODE_IP, 6443))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=_pump, args=ends, daemon=True).start()


def _pump(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
