import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

from docker.errors import APIError

from sandpool import Client
from sandpool.settings import Settings
from sandpool_worker.docker_daemon import connect
from sandpool_worker.engines.oci.leftovers import remove_leftovers
from tests.support.oci import sandbox_cgroups
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

SANDPOOL = [sys.executable, "-m", "sandpool"]


def variables(**settings):
    return {f"SANDPOOL_{name.upper()}": str(value) for name, value in settings.items()}


def containers_of(namespace, **labels):
    """The containers, in any state, that carry these labels of ours."""
    wanted = [f"sandpool.{k}={v}" for k, v in {"namespace": namespace, **labels}.items()]
    with connect() as api:
        return api.containers(all=True, filters={"label": wanted})


def await_no_containers_after_a_kill(namespace, within_s=30):
    """Started containers must leave by themselves. The others are the next worker's to remove."""

    def are_gone():
        containers = containers_of(namespace)
        for never_started in (each for each in containers if each["State"] == "created"):
            with connect() as api, suppress(APIError):  # It may be starting, or leaving, by now.
                api.remove_container(never_started["Id"])
        return not containers

    eventually(are_gone, within_s)


class WorkerProcess:
    """A real `sandpool worker`."""

    def __init__(self, env, log_path, **popen):
        self._log_path = log_path
        self.name = None
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*SANDPOOL, "worker"], env=env, stdin=subprocess.DEVNULL, stderr=log, **popen
            )

    @property
    def log(self):
        return self._log_path.read_text()

    def await_ready(self):
        eventually(lambda: " is ready" in self.log or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log
        self.name = self.log.split(" is ready")[0].split()[-1]
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGQUIT)
        try:
            self.process.wait(30)
        finally:
            self.kill()


class Fleet:
    """An installation of its own: a Redis, a namespace, a blob store, and any number of workers."""

    def __init__(self, folder, *redis_options, blob_url=None):
        self.folder = folder
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.redis = RedisServer(folder / "redis", *redis_options)
        self.blob_dir = folder / "blobs"
        self.workers = []
        self._given = {
            "redis_url": self.redis.url,
            "blob_url": blob_url or str(self.blob_dir),
            "namespace": self.namespace,
        }
        self.settings = Settings(**self._given)
        self.client = Client(**self._given)

    def env(self, **settings):
        """The environment of a command that is to use this installation."""
        return os.environ | variables(**{**self._given, **settings})

    def start_worker(self, *, wait=True, env=None, **settings):
        """`settings` are SANDPOOL_* variables, in lower case and without the prefix."""
        log_path = self.folder / f"worker-{len(self.workers)}.log"
        worker = WorkerProcess(
            self.env(**{"slots": 2, "warm": 1, **settings}) | (env or {}), log_path
        )
        self.workers.append(worker)
        return worker.await_ready() if wait else worker

    def command(self, *args, input=None, cwd=None, timeout_s=150, **settings):
        """Run `sandpool ARGS` against this installation."""
        return subprocess.run(
            [*SANDPOOL, *map(str, args)],
            env=self.env(**settings),
            input=input or "",
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=timeout_s,
        )

    def containers(self, worker=None):
        """Docker's records, and the cgroups of the OCI engine."""
        labels = {"worker": worker} if worker else {}
        return containers_of(self.namespace, **labels) + sandbox_cgroups(self.namespace, worker)

    def close(self):
        """Stop everything, and check that no container is left."""
        try:
            for worker in self.workers:
                worker.signal(signal.SIGQUIT)
            for worker in self.workers:
                worker.stop()
            if any(worker.process.returncode < 0 for worker in self.workers):
                remove_leftovers(self.settings.oci_dir / "workers")  # As the next worker would.
                await_no_containers_after_a_kill(self.namespace, 60)
            if self.workers:
                eventually(lambda: not self.containers(), 60)
        finally:
            self.client.close()
            self.redis.kill()
            for container in containers_of(self.namespace) if self.workers else ():
                with connect() as api:
                    api.remove_container(container["Id"], force=True)
