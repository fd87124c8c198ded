"""Makes kombu's connections follow the primary, as sandpool's own do."""

import socket
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kombu.transport import redis as kombu_redis
from redis import exceptions
from redis.connection import parse_url

from sandpool.store.connection.errors import Demoted, is_demotion
from sandpool.store.connection.pool import greet
from sandpool.store.connection.primary import Primary


class BrokerSockets:
    """The sockets of one Celery app. They are shut down when the primary moves.

    kombu may be blocked on a server that will never answer, or be subscribed to a replica, which
    gives no error. An ended socket wakes it, and it connects again.
    """

    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        primary.on_move.append(self._shut_down)

    def __json__(self) -> str:
        """Flower asks a worker for Celery's settings, this among them, as JSON."""
        return type(self).__name__

    def connect(self, connection: Any, open_socket: Callable[[], socket.socket]) -> socket.socket:
        self._primary.look_up()
        route = self._primary.route
        if self._primary.has_sentinels:
            parts = parse_url(route.url)  # type: ignore[no-untyped-call]
            connection.host, connection.port = parts["host"], parts["port"]
        opened = open_socket()
        with self._lock:
            self._open.add(opened)
        if route is not self._primary.route:
            _shut_down(opened)
        return opened

    def _shut_down(self) -> None:
        with self._lock:
            for each in self._open:
                _shut_down(each)
            self._open.clear()


def _shut_down(opened: socket.socket) -> None:
    with suppress(OSError):  # It is closed already.
        # Not an SSLSocket's own method, which would drop the TLS state under the reading thread.
        socket.socket.shutdown(opened, socket.SHUT_RDWR)


class FailoverChannel(kombu_redis.Channel):
    sockets: BrokerSockets
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "sockets")

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        params: dict[str, Any] = super()._connparams(asynchronous)  # type: ignore[misc]
        return params | {
            "connection_class": _following(params["connection_class"], self.sockets),
            "redis_connect_func": partial(greet, needs_primary=True),
        }


class FailoverTransport(kombu_redis.Transport):
    Channel = FailoverChannel


def _following(base: Any, sockets: BrokerSockets) -> type:
    """A subclass of `base`, which is one of redis-py's connection classes."""

    class FailoverConnection(base):  # type: ignore[misc]
        def _connect(self) -> socket.socket:
            return sockets.connect(self, super()._connect)

        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except exceptions.ResponseError as error:
                if not is_demotion(error):
                    raise
                self.disconnect()
                raise Demoted("The server has become a replica.") from error

    return FailoverConnection
