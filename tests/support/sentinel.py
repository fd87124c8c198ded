"""A Redis primary, its replicas and their Sentinels, as processes on loopback."""

import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.loopback import free_port, wait_until

NAME = "sandpool"
"""What the Sentinels call the primary."""


class Node:
    """One `redis-server`. It keeps its port, files and configuration through `kill` and `start`."""

    def __init__(self, folder: Path, lines: list[str], password: str, *flags: str) -> None:
        self.port = free_port()
        self.client: Any = redis.Redis(
            "127.0.0.1",
            self.port,
            password=password or None,
            decode_responses=True,
            protocol=2,
            retry=Retry(NoBackoff(), 1),
        )
        folder.mkdir(parents=True)
        config = folder / "redis.conf"
        common = ["bind 127.0.0.1", f"port {self.port}", f'dir "{folder}"', 'logfile "redis.log"']
        login = [f'requirepass "{password}"'] if password else []
        config.write_text("\n".join([*common, *login, *lines, ""]))
        self._argv = ["redis-server", str(config), *flags]

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def start(self) -> None:
        self.process = subprocess.Popen(self._argv, stdout=subprocess.DEVNULL)
        wait_until(self._answers, f"Redis on port {self.port}", 30)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.client.close()

    def _answers(self) -> bool:
        with suppress(redis.ConnectionError):
            return bool(self.client.ping())
        return False


class SentinelGroup:
    """Starts everything, and returns once a failover is possible. Use `with`, or call `close`.

    `config` holds further lines of redis.conf for the primary and the replicas.
    """

    def __init__(
        self,
        folder: Path,
        *,
        replicas: int = 2,
        sentinels: int = 3,
        password: str = "",
        sentinel_password: str = "",
        down_after_ms: int = 1000,
        config: tuple[str, ...] = (),
    ) -> None:
        self.servers: list[Node] = []
        self.sentinels: list[Node] = []
        self._password, self._sentinel_password = password, sentinel_password
        try:
            self._start_servers(folder, replicas, config)
            self._start_sentinels(folder, sentinels, down_after_ms)
            self.await_replicas()
        except BaseException:
            self.close()
            raise

    @property
    def url(self) -> str:
        """A value for SANDPOOL_REDIS_URL."""
        login = f":{quote(self._password, safe='')}@" if self._password else ""
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.sentinels)
        secret = quote(self._sentinel_password, safe="")
        query = f"?sentinel_password={secret}" if secret else ""
        return f"redis+sentinel://{login}{hosts}/{NAME}/0{query}"

    @property
    def primary(self) -> Node:
        """The server that the first live Sentinel names."""
        return self._named_by(next(each for each in self.sentinels if each.alive))

    @property
    def replicas(self) -> list[Node]:
        """The other live servers."""
        primary = self.primary
        return [each for each in self.servers if each.alive and each is not primary]

    def kill_primary(self) -> Node:
        """Returns it, for `await_promotion`. Its `start` brings it back, to become a replica."""
        primary = self.primary
        primary.kill()
        return primary

    def await_promotion(self, old: Node) -> Node:
        """Returns the new primary, once every live Sentinel names it."""
        live = [each for each in self.sentinels if each.alive]
        wait_until(lambda: old not in map(self._named_by, live), "a promotion")
        return self.primary

    def await_replicas(self) -> None:
        """Returns once every live replica has caught up, and every live Sentinel knows them all."""
        wait_until(self._replicas_are_current, "the replicas to catch up")
        wait_until(self._sentinels_know_all, "the Sentinels to find the replicas and each other")

    def hold_back(self, replica: Node) -> None:
        """Make a replica lag: it gets none of the primary's writes until `release`."""
        replica.process.send_signal(signal.SIGSTOP)
        # Else the kernel would keep the writes for it. The other replicas connect again.
        self.primary.client.execute_command("CLIENT", "KILL", "TYPE", "replica")

    def release(self, replica: Node) -> None:
        replica.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        for node in (*self.sentinels, *self.servers):
            node.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_servers(self, folder: Path, replicas: int, config: tuple[str, ...]) -> None:
        lines = ['save ""', "appendonly yes", "appendfsync no", "repl-diskless-sync-delay 0"]
        lines += [f'masterauth "{self._password}"', *config]
        for number in range(replicas + 1):
            role = [f"replicaof 127.0.0.1 {self.servers[0].port}"] if number else []
            self.servers.append(Node(folder / f"server-{number}", lines + role, self._password))
            self.servers[-1].start()
        # A Sentinel looks for replicas as it starts, and then only every ten seconds.
        info = self.servers[0].client.info
        wait_until(lambda: info("replication")["connected_slaves"] == replicas, "the replicas")

    def _start_sentinels(self, folder: Path, count: int, down_after_ms: int) -> None:
        lines = [
            f"sentinel monitor {NAME} 127.0.0.1 {self.servers[0].port} {count // 2 + 1}",
            f"sentinel down-after-milliseconds {NAME} {down_after_ms}",
            f"sentinel failover-timeout {NAME} 4000",  # A split vote is repeated after twice this.
            *([f'sentinel auth-pass {NAME} "{self._password}"'] if self._password else []),
        ]
        for number in range(count):
            place = folder / f"sentinel-{number}"
            self.sentinels.append(Node(place, lines, self._sentinel_password, "--sentinel"))
            self.sentinels[-1].start()

    def _named_by(self, sentinel: Node) -> Node:
        _, port = sentinel.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME)
        return next(each for each in self.servers if each.port == int(port))

    def _replicas_are_current(self) -> bool:
        ahead = self.primary.client.info("replication")["master_repl_offset"]
        infos = [each.client.info("replication") for each in self.replicas]
        return all(
            info.get("master_link_status") == "up"
            and info["master_port"] == self.primary.port
            and info["slave_repl_offset"] >= ahead
            for info in infos
        )

    def _sentinels_know_all(self) -> bool:
        wanted = {each.port for each in self.replicas}
        for sentinel in (each.client for each in self.sentinels if each.alive):
            known = sentinel.sentinel_slaves(NAME)
            fit = {each["port"] for each in known if each["flags"] == "slave" and each["runid"]}
            others = len(sentinel.execute_command("SENTINEL", "SENTINELS", NAME))
            if not wanted <= fit or others < len(self.sentinels) - 1:
                return False
        return True
