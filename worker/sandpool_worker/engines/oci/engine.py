"""The engine that starts containers with an OCI runtime, and needs Docker only for images."""

import os
import resource
import secrets
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import ClassVar

from sandpool.errors import EngineUnavailable
from sandpool.models.runtime import Runtime
from sandpool.settings import Settings
from sandpool_worker.engines.gvisor import GVISOR
from sandpool_worker.engines.oci import checks
from sandpool_worker.engines.oci.cgroups import own_cgroup
from sandpool_worker.engines.oci.container import OciContainer, as_engine_error
from sandpool_worker.engines.oci.images import UnpackedImages
from sandpool_worker.engines.oci.leftovers import remove_leftovers
from sandpool_worker.engines.oci.lifecycle import Lifecycle, Request
from sandpool_worker.engines.oci.oci_runtimes import (
    KINDS,
    OciRuntime,
    default_oci_runtime,
    find_oci_runtime,
)
from sandpool_worker.engines.oci.roots import Roots
from sandpool_worker.sandbox.engine import (
    Capabilities,
    ContainerSpec,
    Finding,
    Image,
    Resources,
    WorkerLabels,
)
from sandpool_worker.sandbox.policy import Guard


class OciEngine:
    """The `Engine` over crun, runc or runsc. Creating it raises `EngineUnavailable`.

    With `prefetch` it unpacks every image at once, and otherwise each for its first sandbox.
    """

    name: ClassVar[str] = "the OCI engine"

    def __init__(self, settings: Settings, *, prefetch: bool = False) -> None:
        checks.check_system()
        self._settings = settings
        self._default = default_oci_runtime(settings.oci_runtime)
        self._oci_runtimes: dict[str | None, OciRuntime | None] = {None: self._default}
        self._oci_runtimes[self._default.kind] = self._default
        checks.check_helpers(self._default)
        self._lifecycle: Lifecycle | None = None
        self._lock = threading.Lock()
        try:
            self._parent = own_cgroup()
            checks.check_controllers(self._parent)
            settings.oci_dir.mkdir(parents=True, exist_ok=True)
            checks.make_private(settings.oci_dir)
            roots = Roots(settings.oci_dir / "roots", settings.oci_first_uid)
            remove_leftovers(settings.oci_dir / "workers")
            self._assessment = self._try_host()
        except OSError as error:
            raise checks.explain(error, settings.oci_dir) from error
        self.host = self._assessment.host
        self._images = UnpackedImages(roots, prefetch=prefetch)

    def needs_docker(self, runtime: Runtime) -> str | None:
        """What only Docker gives this runtime, if anything. The other methods take no such one."""
        if runtime.network:
            return "a network"
        if runtime.volumes:
            return "volumes"
        return None if self._oci_runtime(runtime) else f"the OCI runtime {runtime.oci_runtime!r}"

    def capabilities(self, runtime: Runtime) -> Capabilities:
        oci_runtime = self._oci_runtime(runtime)
        base = GVISOR if oci_runtime and oci_runtime.kind == "runsc" else Capabilities()
        return replace(base, missing_guards=base.missing_guards | self._assessment.missing_guards)

    def find_images(self, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
        with as_engine_error("read its unpacked images"):
            return self._images.find(runtimes)

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        self._images.build(runtime, progress)

    def start(self, spec: ContainerSpec, size: Resources) -> OciContainer:
        oci_runtime = self._oci_runtime(spec.runtime)
        assert oci_runtime
        with as_engine_error("prepare for a container"):
            root, lifecycle = self._images.root(spec.image), self._lifecycle_of(spec.labels)
        capabilities, profile = self.capabilities(spec.runtime), self._assessment.apparmor_profile
        return lifecycle.start(Request(spec, size, capabilities, oci_runtime, root, profile))

    def remove_orphans(self, labels: WorkerLabels, live_workers: Collection[str]) -> int:
        """A lock shows which of this host's workers live, whatever their installation."""
        with as_engine_error("look for what dead workers have left"):
            count = remove_leftovers(self._settings.oci_dir / "workers")
        return count + (self._lifecycle.sweep() if self._lifecycle else 0)

    def close(self, labels: WorkerLabels) -> None:
        with self._lock:
            if self._lifecycle:
                self._lifecycle.close()

    def diagnose(self, runtimes: Mapping[str, Runtime]) -> Iterator[Finding]:
        host, oci_runtime, check = self.host, self._default, checks.CHECK
        layout = "v2" if self._parent.is_v2 else "v1"
        detail = f"{oci_runtime.kind} {oci_runtime.version}, cgroup {layout}"
        yield Finding(check, "ok", f"{detail}, {host.cpus} cores, {host.memory_mb} MB.")
        yield from (Finding.from_message(check, "warn", each) for each in host.warnings)
        if oci_runtime.kind == "runc" and not self._settings.oci_runtime:
            yield Finding(check, "note", "crun starts sandboxes faster.", "Install crun.")

    @staticmethod
    def remedy(guard: Guard | None) -> str:
        return checks.REMEDIES.get(guard) or checks.REMEDIES[None]

    def _try_host(self) -> checks.Assessment:
        """Make and remove all that containers share, so that a worker which cannot stops now."""
        with closing(self._new_lifecycle(f"trial.{os.getpid()}-{secrets.token_hex(4)}")) as trial:
            trial.try_host()
            return checks.assess(trial.cgroup)

    def _oci_runtime(self, runtime: Runtime) -> OciRuntime | None:
        name = runtime.oci_runtime
        if name not in self._oci_runtimes:
            try:
                self._oci_runtimes[name] = find_oci_runtime(name) if name in KINDS else None
            except EngineUnavailable:
                self._oci_runtimes[name] = None
        return self._oci_runtimes[name]

    def _lifecycle_of(self, labels: WorkerLabels) -> Lifecycle:
        with self._lock:
            if not self._lifecycle:
                # Each container takes four descriptors.
                _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
                self._lifecycle = self._new_lifecycle(f"{labels.namespace}.{labels.worker}")
            return self._lifecycle

    def _new_lifecycle(self, name: str) -> Lifecycle:
        oci_runtimes = [each for each in self._oci_runtimes.values() if each]
        return Lifecycle(name, self._parent, self._settings, oci_runtimes)
