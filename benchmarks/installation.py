"""A throwaway installation on loopback: a real Redis, real workers, and a namespace of its own."""

import os
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import redis

from sandpool import Client
from sandpool.settings import Settings
from sandpool_worker.docker_daemon import connect
from sandpool_worker.engines.oci.leftovers import remove_leftovers
from tests.support.loopback import free_port, wait_until
from tests.support.oci import sandbox_cgroups

Process = subprocess.Popen[bytes]


class Installation:
    """With a `redis_url` it uses that Redis, and `redis` and `events` are of no use."""

    def __init__(
        self,
        folder: Path,
        redis_options: tuple[str, ...] = (),
        redis_url: str | None = None,
        replicas: int = 0,
    ) -> None:
        port = free_port()
        own_url, blob_url = f"redis://127.0.0.1:{port}/0", str(folder / "blobs")
        url = redis_url or own_url
        self._server: Process | None = None
        self.namespace = f"benchmark-{uuid.uuid4().hex[:8]}"
        self.settings = Settings(
            redis_url=url, blob_url=blob_url, namespace=self.namespace, redis_replicas=replicas
        )
        self.client = Client(url, blob_url=blob_url, namespace=self.namespace)
        self.redis: Any = redis.Redis.from_url(own_url, protocol=2)
        self.workers: list[Process] = []
        self._apis: list[Process] = []
        self._folder = folder
        self._redis_argv = [
            *("redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)),
            *("--save", "", "--appendonly", "yes", *redis_options),
        ]

    def start_redis(self) -> None:
        self._server = subprocess.Popen(self._redis_argv, stdout=subprocess.DEVNULL)
        wait_until(self._redis_answers, "Redis")

    def kill_redis(self) -> None:
        if self._server:
            self._server.kill()
            self._server.wait()

    def start_worker(self, slots: int | None = None, **env: str) -> None:
        """Without `slots`, it sizes itself and its pool as a user's would."""
        own = {"SANDPOOL_SLOTS": str(slots), "SANDPOOL_WARM": "1"} if slots else {}
        self.workers.append(self.start(["-m", "sandpool", "worker"], own | env))

    def start_api(self, **env: str) -> str:
        """Returns its URL."""
        port = free_port()
        self._apis.append(self.start(["-m", "sandpool", "serve", "--port", str(port)], env))

        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens, "the API")
        return f"http://127.0.0.1:{port}"

    def start(self, python_args: list[str], env: dict[str, str]) -> Process:
        with (self._folder / "parts.log").open("ab") as log:
            return subprocess.Popen(
                [sys.executable, *python_args],
                env=os.environ | self.settings.as_environment() | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def process_of(self, worker_name: str) -> Process | None:
        """The worker's process, if it lives."""
        pid = int(worker_name.split("-")[-2])
        return next((each for each in self.workers if each.pid == pid), None)

    def kill_worker(self, worker: Process) -> None:
        worker.kill()
        worker.wait()
        self.workers.remove(worker)

    def drain_workers(self) -> None:
        for worker in self.workers:
            worker.terminate()
        for worker in self.workers:
            worker.wait(120)

    def containers(self, worker_name: str | None = None) -> list[str]:
        """Those of either engine."""
        cgroups = sandbox_cgroups(self.namespace, worker_name)
        return [*self._docker_containers(worker_name), *map(str, cgroups)]

    def _docker_containers(self, worker_name: str | None = None) -> list[str]:
        labels = [f"sandpool.namespace={self.namespace}"]
        labels += [f"sandpool.worker={worker_name}"] if worker_name else []
        with connect() as api:
            return [each["Id"] for each in api.containers(all=True, filters={"label": labels})]

    def events(self, job_id: str) -> list[tuple[str, float]]:
        """The type and the time of each stored event, without the tidying that a client does."""
        entries = self.redis.xrange(f"{self.namespace}:events:{job_id}")
        return [(entry[b"type"].decode(), int(id.split(b"-")[0]) / 1000) for id, entry in entries]

    def close(self) -> None:
        had_workers = bool(self.workers)
        for worker in list(self.workers):
            self.kill_worker(worker)
        for server in self._apis:
            server.kill()
            server.wait()
        self.client.close()
        self.kill_redis()
        remove_leftovers(self.settings.oci_dir / "workers")
        for container in self._docker_containers() if had_workers else ():
            with connect() as api, suppress(OSError):  # Most are leaving by themselves.
                api.remove_container(container, force=True)

    def _redis_answers(self) -> bool:
        with suppress(redis.ConnectionError):
            return bool(self.redis.ping())
        return False


@contextmanager
def installation(*redis_options: str) -> Iterator[Installation]:
    with tempfile.TemporaryDirectory(prefix="sandpool-benchmark-") as folder:
        made = Installation(Path(folder), redis_options)
        made.start_redis()
        try:
            yield made
        finally:
            made.close()
