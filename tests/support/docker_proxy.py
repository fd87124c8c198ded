"""A socket in front of the Docker daemon, so that one worker's link can stall or break."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


def daemon_socket() -> str:
    """The path of the daemon's Unix socket, if that is what it listens on."""
    return (os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock").removeprefix("unix://")


class DockerProxy:
    """Give `url` to a worker as its DOCKER_HOST."""

    def __init__(self, path: Path) -> None:
        self.url = f"unix://{path}"
        self.holding = threading.Event()
        self._path = str(path)
        self._sockets: list[socket.socket] = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._trigger: bytes | None = None

    def start(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._path)
        listener.listen(128)
        self._sockets = [listener]
        self._acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
        self._acceptor.start()

    def stop(self) -> None:
        """Break every connection, and refuse new ones."""
        if self._sockets:
            os.unlink(self._path)
            self._sockets[0].shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.release()

    def hold(self) -> None:
        """Pass nothing on, in either direction, until `release`. No connection breaks."""
        self._flowing.clear()
        self.holding.set()

    def hold_after(self, trigger: bytes) -> None:
        """Hold as soon as these bytes have come from the daemon and been passed on."""
        self._trigger = trigger

    def release(self) -> None:
        self.holding.clear()
        self._flowing.set()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                far = socket.socket(socket.AF_UNIX)
                self._sockets += [near, far]
                far.connect(daemon_socket())
                for args in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pump, args=args, daemon=True).start()

    def _pump(self, source: socket.socket, target: socket.socket, from_daemon: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                if from_daemon and self._trigger and self._trigger in data:
                    self._trigger = None
                    self.hold()
                target.sendall(data)
        self._flowing.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


@contextmanager
def docker_proxy() -> Iterator[DockerProxy]:
    with TemporaryDirectory(dir="/tmp") as folder:  # Short enough for a socket's path.
        proxy = DockerProxy(Path(folder, "docker.sock"))
        proxy.start()
        try:
            yield proxy
        finally:
            proxy.stop()
