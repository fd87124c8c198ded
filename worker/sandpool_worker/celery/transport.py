"""kombu's Redis transport, changed to follow a failover and to connect to a full Redis."""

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
    gives no error. Shutting the socket down makes it reconnect.
    """

    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        primary.on_move.append(self._shut_down)

    def __json__(self) -> str:
        """Flower asks for Celery's settings as JSON, and this is one of them."""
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
        # SSLSocket.shutdown would drop the TLS state while another thread reads.
        socket.socket.shutdown(opened, socket.SHUT_RDWR)


class FailoverChannel(kombu_redis.Channel):
    sockets: BrokerSockets
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "sockets")

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        params: dict[str, Any] = super()._connparams(asynchronous)  # type: ignore[misc]
        return params | {
            "connection_class": _with_failover(params["connection_class"], self.sockets),
            "redis_connect_func": partial(greet, needs_primary=True),
        }


class FailoverTransport(kombu_redis.Transport):
    Channel = FailoverChannel


class _WorkerChannel(FailoverChannel):
    """A channel that consumes without writing to Redis.

    A full Redis refuses writes, and even reads inside MULTI. A worker that could not connect then
    would never empty it.
    """

    _fanout_queues: dict[str, tuple[str, str]]
    do_restore = False  # The reaper resends messages, and keeps their order.

    def _queue_bind(self, exchange: str, routing_key: str, pattern: str, queue: str) -> None:
        if self.typeof(exchange).type != "fanout":
            super()._queue_bind(exchange, routing_key, pattern, queue)  # type: ignore[misc]
        else:  # Celery's mailbox. It is served by PUBLISH, which never reads the stored binding.
            self._fanout_queues[queue] = exchange, routing_key.replace("#", "*")

    def _refresh_bindings(self, queues: list[str]) -> None:
        """No bindings are stored."""

    def _delete(self, *_: Any, **__: Any) -> None:
        """A worker deletes only its mailbox, which is not stored."""

    def _size(self, queue: str) -> int:
        with self.conn_or_acquire() as client:
            return int(client.llen(queue))


class WorkerTransport(kombu_redis.Transport):
    Channel = _WorkerChannel


def _with_failover(base: Any, sockets: BrokerSockets) -> type:
    """Subclass a redis-py connection class so that it follows the primary."""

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
