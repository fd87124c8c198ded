"""Makes and removes one worker's containers, and finds those that no worker holds."""

import logging
import threading
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError, NotFound

from sandpool_worker.docker_daemon import DOCKER_ERRORS
from sandpool_worker.engines.docker import config as hardening
from sandpool_worker.engines.docker.config import ContainerSpec
from sandpool_worker.engines.docker.container import DockerContainer, as_engine_error
from sandpool_worker.sandbox.channel import Resources
from sandpool_worker.sandbox.interface import EngineError

logger = logging.getLogger(__name__)

_LEAVE_WITHIN_S = 5
_LABEL = "sandpool."


@dataclass(frozen=True)
class WorkerLabels:
    """What a container's labels say of whose it is."""

    namespace: str
    installation: str
    worker: str


class Containers:
    def __init__(self, api: docker.APIClient, owner: WorkerLabels, *, apparmor: bool) -> None:
        self.apparmor = apparmor
        """Whether our AppArmor profile is used. It turns false if the daemon's host lacks it."""
        self._api = api
        self._owner = owner
        self._held: set[str] = set()
        self._suspects: set[str] = set()
        self._network_lock = threading.Lock()
        self._remover = ThreadPoolExecutor(4, thread_name_prefix="remove")

    def start(self, shape: ContainerSpec, size: Resources) -> DockerContainer:
        """Raises `EngineError`, and then leaves nothing behind."""
        if shape.runtime.network:
            self._ensure_network()
        apparmor = self.apparmor
        try:
            return self._start(shape, size, apparmor)
        except EngineError as error:
            if not (apparmor and "apparmor" in str(error).lower()):
                raise
        logger.warning(
            "The sandpool AppArmor profile is not loaded, so Docker's default is used; "
            "load it with `deploy/setup.sh apparmor`, then restart the worker."
        )
        self.apparmor = False
        return self._start(shape, size, apparmor=False)

    def remove_orphans(self, live_workers: Collection[str]) -> int:
        """A container goes when two calls in a row have found it without a holder."""
        found = set()
        for container in self._list(installation=self._owner.installation):
            worker = container["Labels"].get(f"{_LABEL}worker")
            ours = worker == self._owner.worker
            if container["Id"] not in self._held if ours else worker not in live_workers:
                found.add(container["Id"])
        orphans, self._suspects = found & self._suspects, found
        for container_id in orphans:
            self._remove(container_id, force=True)
        return len(orphans)

    def close(self) -> None:
        """Wait until every container of this worker is gone, as far as Docker answers."""
        self._remover.shutdown()
        deadline = time.monotonic() + _LEAVE_WITHIN_S
        with suppress(EngineError):
            while time.monotonic() < deadline and (left := self._list(worker=self._owner.worker)):
                for container in left:
                    self._remove(container["Id"], force=True)

    def _start(self, shape: ContainerSpec, size: Resources, apparmor: bool) -> DockerContainer:
        labels = {f"{_LABEL}{name}": value for name, value in vars(self._owner).items()}
        labels[f"{_LABEL}runtime"] = shape.runtime.name
        config = hardening.container_config(shape, size, labels, apparmor=apparmor)
        with as_engine_error("create a container"):
            reply = self._api.create_container_from_config(config)  # type: ignore[no-untyped-call]
        container_id = reply["Id"]
        self._held.add(container_id)
        container = DockerContainer(
            self._api, container_id, size, self._dispose, native=shape.native
        )
        try:
            container.start()
        except BaseException:
            container.destroy(force=True)
            raise
        return container

    def _dispose(self, container_id: str, force: bool) -> None:
        try:
            self._remover.submit(self._remove, container_id, force)
        except RuntimeError:  # It was still starting when the worker began to stop.
            self._remove(container_id, force=True)

    def _remove(self, container_id: str, force: bool) -> None:
        """Best effort: `remove_orphans` finds whatever this leaves."""
        if force or not self._await_removal(container_id):
            with suppress(*DOCKER_ERRORS):
                self._api.remove_container(container_id, v=True, force=True)
            self._await_removal(container_id)
        self._held.discard(container_id)

    def _await_removal(self, container_id: str) -> bool:
        try:
            self._api.wait(container_id, timeout=_LEAVE_WITHIN_S, condition="removed")
        except NotFound:
            pass
        except DOCKER_ERRORS:
            return False
        return True

    def _list(self, **labels: str) -> list[dict[str, Any]]:
        wanted = [f"{_LABEL}{name}={value}" for name, value in labels.items()]
        with as_engine_error("list containers"):
            return list(self._api.containers(all=True, filters={"label": wanted}))

    def _default_mtu(self) -> dict[str, str]:
        """A new network ignores the daemon's `mtu`, without which some hosts' downloads stall."""
        with suppress(NotFound):
            options = self._api.inspect_network("bridge")["Options"]
            return {name: value for name, value in options.items() if name.endswith(".mtu")}
        return {}

    def _ensure_network(self) -> None:
        name, options = hardening.NETWORK, hardening.NETWORK_OPTIONS
        with self._network_lock, as_engine_error(f"make the network {name!r}"):
            if not any(found["Name"] == name for found in self._api.networks(names=[name])):
                further = hardening.NETWORK_INTERFACE | self._default_mtu()
                try:
                    self._api.create_network(
                        name, "bridge", options | further, check_duplicate=True
                    )
                except APIError as error:
                    if error.status_code != 409:  # Another worker was first.
                        raise
            actual = self._api.inspect_network(name)["Options"]
        if not options.items() <= actual.items():
            raise EngineError(
                f"Docker's network {name!r} lets containers reach one another; remove it with "
                f"`docker network rm {name}`, and sandpool makes its own."
            )
