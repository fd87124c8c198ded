"""Failovers, with Sentinel and without."""

import select
import shutil
import socket
import socketserver
import threading
from contextlib import suppress

from tests.support.redis_server import RedisServer
from tests.support.sentinel import NAME, SentinelGroup
from tests.support.waiting import eventually, missing


class Group(SentinelGroup):
    """Its Sentinels are patient until `fail_over`, so that a busy machine causes no failover."""

    def __init__(self, folder, **options):
        if not shutil.which("redis-server"):
            missing("redis-server is not installed.")
        super().__init__(folder, **{"sentinels": 1, "down_after_ms": 60_000, **options})

    def fail_over(self, old):
        """Have the Sentinels notice that `old` is gone. Returns the new primary."""
        self._set_patience(1000)
        new = self.await_promotion(old)
        self._set_patience(60_000)
        return new

    def _set_patience(self, milliseconds):
        for sentinel in (each for each in self.sentinels if each.alive):
            sentinel.client.sentinel_set(NAME, "down-after-milliseconds", milliseconds)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    other[source].sendall(data)


class ManagedPair:
    """A primary and a replica behind one address. As with DNS, only new connections follow it."""

    def __init__(self, folder):
        self.old = RedisServer(folder / "old", "--repl-diskless-sync-delay", "0")
        self.new = RedisServer(folder / "new", "--replicaof", "127.0.0.1", str(self.old.port))
        self._front = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay)
        self._front.daemon_threads = True
        self._front.target = "127.0.0.1", self.old.port
        self.url = f"redis://127.0.0.1:{self._front.server_address[1]}/0"
        threading.Thread(target=self._front.serve_forever, args=[0.05], daemon=True).start()
        eventually(lambda: self.new.client.info("replication")["master_link_status"] == "up")

    def swap_roles(self):
        """Loses no write, and leaves the clients connected to the old primary."""
        eventually(lambda: self.old.client.info("replication")["slave0"]["state"] == "online")
        self.old.client.execute_command("FAILOVER")
        eventually(lambda: self.new.client.info("replication")["role"] == "master")
        eventually(lambda: self.old.client.info("replication")["role"] == "slave")

    def move_address(self):
        self._front.target = "127.0.0.1", self.new.port

    def close(self):
        self._front.shutdown()
        self._front.server_close()
        self.old.kill()
        self.new.kill()
