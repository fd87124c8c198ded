import os
import socket
import threading
from contextlib import suppress

from tests.support.waiting import missing


class DockerProxy:
    """A socket in front of the daemon, so that one worker can lose Docker and nobody else does."""

    def __init__(self, path):
        host = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        self._daemon = host.removeprefix("unix://")
        if not os.path.exists(self._daemon):
            missing("Docker is not behind a Unix socket.")
        self._path = str(path)
        self._sockets = []
        self.url = f"unix://{path}"

    def start(self):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._path)
        listener.listen(128)
        self._sockets = [listener]
        self._acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
        self._acceptor.start()

    def stop(self):
        if self._sockets:
            os.unlink(self._path)
            self._sockets[0].shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                far = socket.socket(socket.AF_UNIX)
                self._sockets += [near, far]
                far.connect(self._daemon)
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=_pump, args=pair, daemon=True).start()


def _pump(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
