"""Lets one worker run most runtimes on the OCI engine, and the rest on Docker."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import ClassVar

from sandpool.errors import BuildError, DockerUnavailable
from sandpool.models.runtime import Runtime
from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.engines.oci.engine import OciEngine
from sandpool_worker.sandbox.engine import (
    Capabilities,
    Container,
    ContainerSpec,
    Engine,
    Finding,
    Image,
    Resources,
    WorkerLabels,
)
from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.policy import Guard

logger = logging.getLogger(__name__)


class OciWithDockerFallback:
    """An `Engine`. While Docker is down, only the runtimes that need it are unavailable."""

    name: ClassVar[str] = OciEngine.name

    def __init__(self, oci: OciEngine) -> None:
        self.host = oci.host
        self._oci = oci
        self._docker: DockerEngine | None = None
        self._docker_is_down = False
        self._lock = threading.Lock()

    def capabilities(self, runtime: Runtime) -> Capabilities:
        with suppress(EngineError):  # Nothing starts until Docker answers.
            return self._engine_of(runtime).capabilities(runtime)
        return Capabilities()

    def find_images(self, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
        on_docker = self._on_docker(runtimes)
        images = self._oci.find_images({n: r for n, r in runtimes.items() if n not in on_docker})
        try:
            images |= self._connected().find_images(on_docker) if on_docker else {}
        except EngineError as error:
            if not self._docker_is_down:
                logger.error(
                    "Taking no %s jobs until Docker is back. %s", ", ".join(on_docker), error
                )
            self._docker_is_down = True
        else:
            self._docker_is_down = False
        return images

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        try:
            engine = self._engine_of(runtime)
        except EngineError as error:
            raise BuildError(str(error)) from error
        engine.build(runtime, progress)

    def start(self, spec: ContainerSpec, size: Resources) -> Container:
        return self._engine_of(spec.runtime).start(spec, size)

    def remove_orphans(self, labels: WorkerLabels, live_workers: Collection[str]) -> int:
        count = self._oci.remove_orphans(labels, live_workers)
        with suppress(EngineError):
            count += self._docker.remove_orphans(labels, live_workers) if self._docker else 0
        return count

    def close(self, labels: WorkerLabels) -> None:
        self._oci.close(labels)
        if self._docker:
            self._docker.close(labels)

    def diagnose(self, runtimes: Mapping[str, Runtime]) -> Iterator[Finding]:
        yield from self._oci.diagnose(runtimes)
        on_docker = self._on_docker(runtimes)
        for name, runtime in on_docker.items():
            need = self._oci.needs_docker(runtime)
            yield Finding(f"runtime {name}", "note", f"Runs on Docker, since it has {need}.")
        try:
            yield from self._connected().diagnose(runtimes)
        except EngineError as error:
            # Docker still has to build and refresh the images.
            yield Finding.from_message(DockerEngine.name, "fail" if on_docker else "warn", error)

    def remedy(self, guard: Guard | None) -> str:
        return self._oci.remedy(guard)

    def _on_docker(self, runtimes: Mapping[str, Runtime]) -> dict[str, Runtime]:
        return {name: each for name, each in runtimes.items() if self._oci.needs_docker(each)}

    def _engine_of(self, runtime: Runtime) -> Engine:
        return self._connected() if self._oci.needs_docker(runtime) else self._oci

    def _connected(self) -> DockerEngine:
        if self._docker:
            return self._docker
        with self._lock:
            try:
                self._docker = self._docker or DockerEngine()
            except DockerUnavailable as error:
                raise EngineError(error) from error
            for warning in self._docker.host.warnings:
                logger.warning("%s", warning)
            return self._docker
