"""Starts and removes Docker containers, and finds those that no worker holds."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from docker.errors import APIError, NotFound

from sandpool.errors import DockerUnavailable
from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import DOCKER_ERRORS, as_unavailable, connect
from sandpool_worker.engines.docker import checks, config
from sandpool_worker.engines.docker.config import LABEL_PREFIX, NETWORK
from sandpool_worker.engines.docker.container import DockerContainer, as_engine_error
from sandpool_worker.engines.gvisor import GVISOR
from sandpool_worker.images import build_images, find_images
from sandpool_worker.sandbox.engine import (
    Capabilities,
    ContainerSpec,
    Finding,
    Image,
    Resources,
    WorkerLabels,
)
from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.policy import Guard

logger = logging.getLogger(__name__)

_REMOVAL_TIMEOUT_S = 5
_ISOLATED = {"com.docker.network.bridge.enable_icc": "false"}
# The operator's firewall rules rely on this name.
_INTERFACE = {"com.docker.network.bridge.name": "sandpool0"}


class DockerEngine:
    """The `Engine` over a Docker daemon. Creating it raises `DockerUnavailable`."""

    name: ClassVar[str] = "Docker"

    def __init__(self) -> None:
        self._api = connect()
        with as_unavailable():
            self._info = self._api.info()
        self.host, self._missing_guards = checks.assess(self._info)
        self._held: set[str] = set()
        self._suspects: set[str] = set()
        self._network_lock = threading.Lock()
        self._remover = ThreadPoolExecutor(4, thread_name_prefix="remove")

    def capabilities(self, runtime: Runtime) -> Capabilities:
        base = Capabilities() if config.uses_host_kernel(runtime) else GVISOR
        return replace(base, missing_guards=base.missing_guards | self._missing_guards)

    def find_images(self, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
        try:
            return find_images(self._api, runtimes)
        except DockerUnavailable as error:
            raise EngineError(error) from error
        except APIError as error:
            raise EngineError(f"Docker reports an error ({error.explanation}).") from error

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        build_images(self._api, [runtime], progress=progress)

    def start(self, spec: ContainerSpec, size: Resources) -> DockerContainer:
        if spec.runtime.network:
            self._ensure_network()
        apparmor = Guard.APPARMOR not in self._missing_guards
        try:
            return self._start(spec, size, apparmor)
        except EngineError as error:
            if not (apparmor and "apparmor" in str(error).lower()):
                raise
        logger.warning(
            "The sandpool AppArmor profile is not loaded, so Docker's default is used; "
            "load it with `deploy/setup.sh apparmor`, then restart the worker."
        )
        self._missing_guards |= {Guard.APPARMOR}
        return self._start(spec, size, apparmor=False)

    def remove_orphans(self, labels: WorkerLabels, live_workers: Collection[str]) -> int:
        """A container is removed once two calls in a row have found it without a holder."""
        found = set()
        for container in self._list("installation", labels.installation):
            worker = container["Labels"].get(f"{LABEL_PREFIX}worker")
            ours = worker == labels.worker
            if container["Id"] not in self._held if ours else worker not in live_workers:
                found.add(container["Id"])
        orphans, self._suspects = found & self._suspects, found
        for container_id in orphans:
            self._remove(container_id, force=True)
        return len(orphans)

    def close(self, labels: WorkerLabels) -> None:
        self._remover.shutdown()
        deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
        with suppress(EngineError):
            while time.monotonic() < deadline and (left := self._list("worker", labels.worker)):
                for container in left:
                    self._remove(container["Id"], force=True)

    def diagnose(self, runtimes: Mapping[str, Runtime]) -> Iterator[Finding]:
        version, host = self._api.version()["Version"], self.host
        yield Finding(
            self.name, "ok", f"Version {version}, {host.cpus} cores, {host.memory_mb} MB."
        )
        yield from (Finding.from_message(self.name, "warn", each) for each in host.warnings)
        yield from checks.check_firewall(self._info, runtimes)

    @staticmethod
    def remedy(guard: Guard | None) -> str:
        return checks.REMEDIES.get(guard) or checks.REMEDIES[None]

    def _start(self, spec: ContainerSpec, size: Resources, apparmor: bool) -> DockerContainer:
        body = config.container_config(spec, size, apparmor=apparmor)
        with as_engine_error("create a container"):
            reply = self._api.create_container_from_config(body)  # type: ignore[no-untyped-call]
        self._held.add(reply["Id"])
        capabilities = self.capabilities(spec.runtime)
        container = DockerContainer(self._api, reply["Id"], size, capabilities, self._remove_later)
        try:
            container.start()
        except BaseException:
            container.destroy(force=True)
            raise
        return container

    def _remove_later(self, container_id: str, force: bool) -> None:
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
            self._api.wait(container_id, timeout=_REMOVAL_TIMEOUT_S, condition="removed")
        except DOCKER_ERRORS as error:
            return isinstance(error, NotFound)
        return True

    def _list(self, label: str, value: str) -> list[dict[str, Any]]:
        with as_engine_error("list containers"):
            wanted = [f"{LABEL_PREFIX}{label}={value}"]
            return list(self._api.containers(all=True, filters={"label": wanted}))

    def _default_mtu(self) -> dict[str, str]:
        """A new network ignores the daemon's `mtu`, without which some hosts' downloads stall."""
        with suppress(NotFound):
            options = self._api.inspect_network("bridge")["Options"]
            return {name: value for name, value in options.items() if name.endswith(".mtu")}
        return {}

    def _ensure_network(self) -> None:
        with self._network_lock, as_engine_error(f"make the network {NETWORK!r}"):
            if not any(found["Name"] == NETWORK for found in self._api.networks(names=[NETWORK])):
                options = _ISOLATED | _INTERFACE | self._default_mtu()
                try:
                    self._api.create_network(NETWORK, "bridge", options, check_duplicate=True)
                except APIError as error:
                    if error.status_code != 409:  # Another worker was first.
                        raise
            actual = self._api.inspect_network(NETWORK)["Options"]
        if not _ISOLATED.items() <= actual.items():
            raise EngineError(
                f"Docker's network {NETWORK!r} lets containers reach one another; remove it with "
                f"`docker network rm {NETWORK}`, and sandpool makes its own."
            )
