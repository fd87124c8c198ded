"""The HTTP server for a worker's metrics."""

import socket
import sys
import threading
import time
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

MAX_CONNECTIONS = 64
SCRAPE_WITHIN_S = 60


class MetricsServer(ThreadingMixIn, WSGIServer):
    """Serves each scrape from a thread, and bounds their number and their time.

    prometheus_client's own server does neither, so stalled connections could use up the threads
    and descriptors that the worker needs for its jobs.
    """

    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family, *_, address = found[0]
        self._deadlines: dict[socket.socket, float] = {}
        """For each open connection, oldest first."""
        self._lock = threading.Lock()
        super().__init__((str(address[0]), port), _QuietHandler)
        self.set_app(make_wsgi_app(registry))

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._deadlines[request] = time.monotonic() + SCRAPE_WITHIN_S
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._deadlines.pop(request, None)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        """Close overdue connections, and the oldest of too many. socketserver polls this."""
        with self._lock:
            for connection, deadline in list(self._deadlines.items()):
                if len(self._deadlines) > MAX_CONNECTIONS or time.monotonic() > deadline:
                    del self._deadlines[connection]
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)  # This wakes its thread.

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A broken connection is no fault of ours.
            super().handle_error(request, client_address)


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not logged."""
