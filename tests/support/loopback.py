"""What starting a server on loopback needs. The benchmarks use it too."""

import socket
import time
from collections.abc import Callable


def wait_until(probe: Callable[[], object], what: str, within_s: float = 120) -> None:
    deadline = time.monotonic() + within_s
    while not probe():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {within_s:g} s for {what}.")
        time.sleep(0.05)


def free_port() -> int:
    """Left in TIME_WAIT, so for a minute the system gives it to nobody who asks for any port.

    A server that names it can still listen there, since servers set SO_REUSEADDR.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()  # The side that closes first is the one that waits.
    return int(address[1])
