"""The engine that runs each sandbox as a Docker container."""

import math
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

import docker
from docker.errors import APIError

from sandpool.errors import DockerUnavailable
from sandpool.formatting import MIB
from sandpool.models.limits import Limits
from sandpool.models.runtime import Runtime
from sandpool_worker.docker_daemon import connect, reaching_docker
from sandpool_worker.engines.docker.config import ContainerSpec
from sandpool_worker.engines.docker.containers import Containers, WorkerLabels
from sandpool_worker.engines.docker.host import assess, has_security_option
from sandpool_worker.images import Image, build_image, find_images
from sandpool_worker.sandbox.channel import Resources
from sandpool_worker.sandbox.interface import EngineError, Host, Sandbox
from sandpool_worker.sandbox.pool import WarmPool
from sandpool_worker.sandbox.supervised import SupervisedSandbox, size_for

# Guesses at what a sandbox holds before its job, until one has been measured.
_BARE_BYTES = 8 * MIB
_PRELOADED_BYTES = 256 * MIB
# Starting needs room and time that a very small job does not.
_LEAST_AT_START = Resources(memory_bytes=32 * MIB, cpus=1, processes=16)
# gVisor's own kernel lives in the container's cgroup.
_GUEST_KERNEL = Resources(memory_bytes=48 * MIB, cpus=0, processes=96)
# It needs several of the host's threads for each of its processes, and dies if one is refused.
_HOST_TASKS_EACH = 16


class _Key(NamedTuple):
    """Sandboxes of one key can stand in for one another, after a `docker update` at most."""

    runtime: str
    image_id: str
    disk_mb: int
    fixed_size: Resources | None


class Daemon(NamedTuple):
    api: docker.APIClient
    host: Host
    apparmor: bool


def reach_daemon() -> Daemon:
    """Raises `DockerUnavailable`, also where a limit would not hold."""
    api = connect()
    with reaching_docker():
        info = api.info()
    return Daemon(api, assess(info), has_security_option(info, "apparmor"))


class DockerEngine:
    def __init__(
        self, daemon: Daemon, owner: WorkerLabels, runtimes: Mapping[str, Runtime], warm: int
    ) -> None:
        self.containers = Containers(daemon.api, owner, apparmor=daemon.apparmor)
        self._api = daemon.api
        self._runtimes = runtimes
        self._images: dict[str, Image] = {}
        self._held_bytes: dict[str, int] = {}
        self._handed_out: WeakSet[SupervisedSandbox] = WeakSet()
        self._lock = threading.Lock()
        refillers = max(1, daemon.host.cpus // 2)  # Running jobs keep half of the cores.
        self._pool: WarmPool[SupervisedSandbox] = WarmPool(
            warm, refillers, nothing_runs=self._nothing_runs
        )

    def available_runtimes(self) -> set[str]:
        try:
            with reaching_docker():
                images = find_images(self._api, self._runtimes)
        except APIError as error:
            raise DockerUnavailable(f"Docker reports an error ({error.explanation}).") from error
        self._images = images
        current = {(name, image.id) for name, image in images.items()}
        self._pool.retain(lambda key: isinstance(key, _Key) and key[:2] in current)
        if "python" in images:
            runtime = self._runtimes["python"]
            self._pool.keep_one(*self._recipe(runtime, runtime.limits, 0))
        return set(images)

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        build_image(self._api, runtime, progress=progress)

    def open(self, runtime: Runtime, limits: Limits, input_bytes: int) -> Sandbox:
        key, make = self._recipe(runtime, limits, input_bytes)
        usual = key == self._recipe(runtime, runtime.limits, 0)[0]
        sandbox = self._pool.take(key, make, standing=usual)
        if sandbox is None:
            sandbox = make()
        else:
            sandbox.was_warm = True
        with self._lock:
            self._handed_out.add(sandbox)
        return sandbox

    def overhead_mb(self, runtime: Runtime) -> int:
        guest_bytes = _GUEST_KERNEL.memory_bytes if runtime.oci_runtime else 0
        return math.ceil((self._held(runtime) + guest_bytes) / MIB)

    def warm_count(self) -> int:
        return len(self._pool)

    def stop_warming(self) -> None:
        self._pool.close()

    def remove_orphans(self, live_workers: Collection[str]) -> int:
        return self.containers.remove_orphans(live_workers)

    def close(self) -> None:
        self._pool.close()
        self._pool.join()
        self.containers.close()

    def _nothing_runs(self) -> bool:
        with self._lock:
            return not any(sandbox.in_step for sandbox in self._handed_out)

    def _held(self, runtime: Runtime) -> int:
        guess = _PRELOADED_BYTES if runtime.preload else _BARE_BYTES
        return self._held_bytes.get(runtime.name) or guess

    def _recipe(
        self, runtime: Runtime, limits: Limits, input_bytes: int
    ) -> tuple[Hashable, Callable[[], SupervisedSandbox]]:
        image = self._images.get(runtime.name)
        if image is None:
            raise EngineError(
                f"The {runtime.name} image is gone; run `sandpool build {runtime.name}`."
            )
        shape = ContainerSpec(runtime, image, limits.disk_mb)
        steps = [runtime.compile_limits, limits] if runtime.compile else [limits]
        fixed = None if shape.native else self._fixed_size(runtime, steps, input_bytes)
        key = _Key(runtime.name, image.id, limits.disk_mb, fixed)
        return key, partial(self._make, shape, steps[0], fixed)

    def _fixed_size(self, runtime: Runtime, steps: list[Limits], input_bytes: int) -> Resources:
        """One size for all steps. Inputs are rounded up, so that similar jobs share a key."""
        held_bytes = self._held(runtime) + math.ceil(input_bytes / (16 * MIB) + 1e-9) * 16 * MIB
        return Resources(
            max(step.memory_mb for step in steps) * MIB + held_bytes + _GUEST_KERNEL.memory_bytes,
            steps[-1].cpus,
            _HOST_TASKS_EACH * max(step.processes for step in steps) + _GUEST_KERNEL.processes,
        )

    def _make(
        self, shape: ContainerSpec, first_step: Limits, fixed: Resources | None
    ) -> SupervisedSandbox:
        runtime = shape.runtime
        preset = size_for(first_step, self._held(runtime))
        least = _LEAST_AT_START
        size = fixed or Resources(
            max(preset.memory_bytes, 2 * self._held(runtime), least.memory_bytes),
            max(preset.cpus, least.cpus),
            max(preset.processes, least.processes),
        )
        sandbox = SupervisedSandbox(self.containers.start(shape, size))
        try:
            sandbox.await_ready()
            if shape.native:
                self._held_bytes[runtime.name] = sandbox.held_bytes
            sandbox.fit(first_step)
        except BaseException:
            sandbox.close()
            raise
        return sandbox
