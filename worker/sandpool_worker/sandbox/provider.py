"""Hands out sandboxes on any engine, from the warm pool or newly started."""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial
from weakref import WeakSet

from sandpool.formatting import MIB
from sandpool.models.limits import Limits
from sandpool.models.runtime import Runtime
from sandpool_worker.sandbox.engine import ContainerSpec, Engine, Image, Resources, WorkerLabels
from sandpool_worker.sandbox.interface import EngineError, Sandbox
from sandpool_worker.sandbox.pool import Factory, PoolKey, WarmPool
from sandpool_worker.sandbox.sizing import fixed_size, startup_size
from sandpool_worker.sandbox.supervised import SupervisedSandbox

# Estimates of an idle sandbox's memory, used until one has been measured.
_BARE_BYTES = 8 * MIB
_PRELOADED_BYTES = 256 * MIB


class PooledProvider:
    """The `SandboxProvider` over an engine.

    It keeps at most `warm` sandboxes waiting. With `warm_grows`, it adds one for each further
    runtime that jobs have used lately.
    """

    def __init__(
        self,
        engine: Engine,
        labels: WorkerLabels,
        runtimes: Mapping[str, Runtime],
        warm: int,
        *,
        warm_grows: bool = False,
    ) -> None:
        self.engine_name = engine.name
        self._engine = engine
        self._labels = labels
        self._runtimes = runtimes
        self._images: dict[str, Image] = {}
        self._measured_bytes: dict[str, int] = {}
        self._handed_out: WeakSet[SupervisedSandbox] = WeakSet()
        self._lock = threading.Lock()
        # Running jobs keep half of the cores.
        refillers = engine.host.parallel_starts or max(1, engine.host.cpus // 2)
        self._pool = WarmPool(warm, refillers, nothing_runs=self._nothing_runs, grows=warm_grows)

    def available_runtimes(self) -> set[str]:
        self._images = images = self._engine.find_images(self._runtimes)
        current = {(name, image.id) for name, image in images.items()}
        self._pool.retain(lambda key: (key.runtime, key.image_id) in current)
        if "python" in images:
            runtime = self._runtimes["python"]
            self._pool.keep_one(*self._key_and_factory(runtime, runtime.limits, 0))
        return set(images)

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        self._engine.build(runtime, progress)

    def open(self, runtime: Runtime, limits: Limits, input_bytes: int) -> Sandbox:
        key, make = self._key_and_factory(runtime, limits, input_bytes)
        is_default = key == self._key_and_factory(runtime, runtime.limits, 0)[0]
        refill = make
        if self._engine.capabilities(runtime).resize_may_fail:
            # Such a sandbox reserves its size, so one large job must not make the idle ones large.
            usual = runtime.limits.model_copy(update={"disk_mb": limits.disk_mb})
            refill = self._key_and_factory(runtime, usual, 0)[1]
        warm = self._pool.take(key, refill, permanent=is_default)
        if warm and not warm.try_fit(_largest(_steps(runtime, limits)), input_bytes):
            warm.close()
            warm = None
        sandbox = warm or make()
        sandbox.was_warm = warm is not None
        with self._lock:
            self._handed_out.add(sandbox)
        return sandbox

    def overhead_mb(self, runtime: Runtime) -> int:
        kernel_bytes = self._engine.capabilities(runtime).kernel_bytes
        return math.ceil((self._idle_bytes(runtime) + kernel_bytes) / MIB)

    def warm_count(self) -> int:
        return len(self._pool)

    def stop_warming(self) -> None:
        self._pool.close()

    def remove_orphans(self, live_workers: Collection[str]) -> int:
        return self._engine.remove_orphans(self._labels, live_workers)

    def close(self) -> None:
        self._pool.close()
        self._pool.join()
        self._engine.close(self._labels)

    def _nothing_runs(self) -> bool:
        with self._lock:
            return not any(sandbox.in_step for sandbox in self._handed_out)

    def _idle_bytes(self, runtime: Runtime) -> int:
        estimate = _PRELOADED_BYTES if runtime.preload else _BARE_BYTES
        return self._measured_bytes.get(runtime.name) or estimate

    def _key_and_factory(
        self, runtime: Runtime, limits: Limits, input_bytes: int
    ) -> tuple[PoolKey, Factory]:
        name = runtime.name
        if (image := self._images.get(name)) is None:
            raise EngineError(f"The {name} image is gone; run `sandpool build {name}`.")
        steps = _steps(runtime, limits)
        fixed = None
        if not (capabilities := self._engine.capabilities(runtime)).resizable:
            fixed = fixed_size(steps, self._idle_bytes(runtime), input_bytes, capabilities)
        spec = ContainerSpec(runtime, image, limits.disk_mb, self._labels)
        key = PoolKey(name, image.id, limits.disk_mb, fixed)
        if capabilities.resize_may_fail:  # Then it must be placed where all of the job fits.
            return key, partial(self._start, spec, _largest(steps), fixed, input_bytes)
        return key, partial(self._start, spec, steps[0], fixed, 0)

    def _start(
        self, spec: ContainerSpec, limits: Limits, fixed: Resources | None, input_bytes: int
    ) -> SupervisedSandbox:
        size = fixed or startup_size(limits, self._idle_bytes(spec.runtime), input_bytes)
        container = self._engine.start(spec, size)
        sandbox = SupervisedSandbox(container)
        try:
            sandbox.await_ready()
            if container.capabilities.shows_cgroup:
                self._measured_bytes[spec.runtime.name] = sandbox.held_bytes
            sandbox.fit(limits, input_bytes)
        except BaseException:
            sandbox.close()
            raise
        return sandbox


def _steps(runtime: Runtime, limits: Limits) -> list[Limits]:
    return [runtime.compile_limits, limits] if runtime.compile else [limits]


def _largest(steps: list[Limits]) -> Limits:
    most = {name: max(getattr(step, name) for step in steps) for name in ("memory_mb", "cpus")}
    return steps[0].model_copy(update=most)
