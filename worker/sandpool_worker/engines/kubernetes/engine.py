"""Starts and removes sandboxes' pods, and finds those that no worker holds."""

import logging
import secrets
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import ClassVar

from sandpool.errors import BuildError, EngineUnavailable
from sandpool.formatting import MIB
from sandpool.models.runtime import Runtime
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool_worker.engines.gvisor import GVISOR
from sandpool_worker.engines.kubernetes import checks, config
from sandpool_worker.engines.kubernetes.api import Api, Refused
from sandpool_worker.engines.kubernetes.config import LABEL_PREFIX, RUNTIME_DEFAULT, Network
from sandpool_worker.engines.kubernetes.network import NetworkGuard, NotIsolated
from sandpool_worker.engines.kubernetes.owner import OwnerJob
from sandpool_worker.engines.kubernetes.pod import (
    DidNotStart,
    DoesNotFit,
    Facts,
    Pod,
    with_headroom,
)
from sandpool_worker.engines.kubernetes.room import RecentSizes
from sandpool_worker.engines.kubernetes.seccomp import pod_filter
from sandpool_worker.engines.kubernetes.watch import PodWatch
from sandpool_worker.sandbox.engine import (
    Capabilities,
    ContainerSpec,
    Finding,
    Image,
    Resources,
    WorkerLabels,
)
from sandpool_worker.sandbox.interface import EngineError, Host, NoRoom
from sandpool_worker.sandbox.policy import Guard

logger = logging.getLogger(__name__)

# Sandboxes run on other machines, so the worker's own say nothing about how many fit.
_DEFAULT_SLOTS = 4
_MEMORY_FOR_A_SLOT_MB = 4096
_TEST_POD = Resources(96 * MIB, 0.5, 1)
_MISSING_GUARDS = frozenset({Guard.APPARMOR, Guard.SCRATCH})
"""An emptyDir is bounded in bytes, but takes no mount options and no limit on files."""
_OWN_NODE = (
    "A network plugin may exempt a pod's own node from NetworkPolicy, which is not tested; if "
    "yours does, firewall the nodes or set SANDPOOL_KUBERNETES_NETWORK=seccomp."
)
_GROUP_KILL = (
    "The nodes kill a whole container when it runs out of memory, so such a job loses its files "
    "and such a session ends; set `singleProcessOOMKill: true` in the kubelet's configuration."
)


class KubernetesEngine:
    """The `Engine` over a cluster. Creating it raises `EngineUnavailable` or `ConfigError`."""

    name: ClassVar[str] = "Kubernetes"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        runtimes = load_runtimes(settings.runtimes)
        self._references = checks.image_references(settings, runtimes)
        self._test_runtime = runtimes[next(iter(self._references))]
        pod_filter(sockets=True)
        self._api = api = Api(settings.kubernetes_namespace)
        try:
            self._version = checks.check_version(api)
            checks.check_permissions(api)
            address = settings.kubernetes_worker_address or api.local_address()
            self._network = NetworkGuard(settings, str(address))
        except EngineError as error:
            raise EngineUnavailable(str(error)) from None
        self._holder = secrets.token_hex(8)
        self._watch = PodWatch(api, f"{LABEL_PREFIX}holder={self._holder}")
        self._seccomp_profile = settings.kubernetes_seccomp_profile
        self._facts = Facts()
        self._owners: dict[WorkerLabels, OwnerJob] = {}
        self._uids: dict[str, int] = {}
        self._suspects: set[str] = set()
        self._fitted = RecentSizes()
        self._lock, self._test_lock = threading.Lock(), threading.Lock()
        self._remover = ThreadPoolExecutor(4, thread_name_prefix="remove")
        slots = settings.slots or _DEFAULT_SLOTS
        self.host = Host(slots, slots * _MEMORY_FOR_A_SLOT_MB, parallel_starts=slots)
        self._test_at_start()

    def capabilities(self, runtime: Runtime) -> Capabilities:
        base = GVISOR
        if config.uses_host_kernel(self._settings, runtime):
            base = Capabilities(own_uid_tasks=config.OUR_TASKS, resize_may_fail=True)
        missing = base.missing_guards | _MISSING_GUARDS
        if self._facts.shows_cgroup_path:  # A node with cgroup v1 gives no cgroup namespace.
            missing |= {Guard.NAMESPACES}
        listener = self._network.listener.address
        return replace(base, missing_guards=missing, shows_images=False, outside_listener=listener)

    def find_images(self, runtimes: Mapping[str, Runtime]) -> dict[str, Image]:
        """Only a pod shows whether the registry has one. This raises while none could start."""
        self._api.get("show that it is alive", "/version")
        self._test_network()
        if self._network.wants_another_test:
            with suppress(EngineError):  # seccomp goes on standing in.
                self._test_network(again=True)
        unknown = datetime.fromtimestamp(0, UTC)
        return {
            name: Image(reference, reference, unknown, volumes=(), resolves_localhost=True)
            for name, reference in self._references.items()
            if name in runtimes
        }

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        raise BuildError(
            f"A worker on Kubernetes builds no image; run `sandpool build {runtime.name} --push "
            f"{self._settings.kubernetes_repository}`, and add {runtime.name} to "
            "SANDPOOL_KUBERNETES_RUNTIMES."
        )

    def start(self, spec: ContainerSpec, size: Resources) -> Pod:
        runtime = spec.runtime
        if self.capabilities(runtime).resizable:
            # The kubelet makes no memory volume larger than its pod's first limit.
            size = with_headroom(size, at_least_bytes=spec.disk_mb * MIB)
        network: Network = "open" if runtime.network else "none"
        try:
            pod = self._start_pod(self._owner(spec.labels), runtime, spec.disk_mb, size, network)
        except DoesNotFit as error:
            if self._fitted.covers(size):
                raise NoRoom(str(error)) from None
            raise
        self._fitted.add(size)
        try:
            sockets = self._network.clear(pod, networked=runtime.network)
            pod.confine(runtime, pod_filter(sockets=sockets))
        except BaseException:
            pod.destroy(force=True)
            raise
        return pod

    def remove_orphans(self, labels: WorkerLabels, live_workers: Collection[str]) -> int:
        """Sooner than their deadline would, once two calls in a row have found no holder."""
        api, ours = self._api, f"{LABEL_PREFIX}installation={labels.installation}"
        found = {f"{api.pods}/{name}" for name in self._watch.untracked()}
        for job in api.get("list the sandboxes' owners", api.jobs, labelSelector=ours)["items"]:
            worker = job["metadata"].get("annotations", {}).get(f"{LABEL_PREFIX}worker")
            if worker != labels.worker and worker not in live_workers:
                found.add(f"{api.jobs}/{job['metadata']['name']}")
        orphans, self._suspects = found & self._suspects, found
        count = sum(map(self._count_pods, orphans))
        for path in orphans:
            api.delete("delete sandboxes that no worker holds", path)
        return count

    def close(self, labels: WorkerLabels) -> None:
        """Their supervisors exit with their streams. The cluster then deletes the pods."""
        self._remover.shutdown()
        for owner in list(self._owners.values()):
            owner.close()
        self._watch.close()
        self._network.listener.close()

    def diagnose(self, runtimes: Mapping[str, Runtime]) -> Iterator[Finding]:
        where = f"Version {self._version}, with sandboxes in the namespace {self._api.namespace}."
        yield Finding(self.name, "ok", where)
        if self._network.needs_test:  # No pod has started. The rows of the jobs say why.
            return
        summary = self._network.summary()
        is_fallback = summary in self.host.warnings
        yield Finding.from_message("network policy", "warn" if is_fallback else "ok", summary)
        if self._network.allows_sockets:
            yield Finding.from_message("own node", "note", _OWN_NODE)
        if self._seccomp_profile == RUNTIME_DEFAULT:
            yield Finding("seccomp", "ok", "RuntimeDefault, with sandpool's filter on top.")
        else:
            yield Finding("seccomp", "ok", f"The nodes have the profile {self._seccomp_profile}.")
        if self._facts.kills_as_group:
            yield Finding.from_message("OOM kills", "warn", _GROUP_KILL)

    @staticmethod
    def remedy(guard: Guard | None) -> str:
        return checks.REMEDIES.get(guard) or checks.REMEDIES[None]

    def _test_at_start(self) -> None:
        """A fault that may pass, such as a full quota, only pauses the worker later."""
        logger.info("Starting two pods in %s, to test their network.", self._api.namespace)
        try:
            self._test_network(log=False)
        except EngineError as error:
            unusable = isinstance(error, Refused) and error.status in (400, 403, 404, 422)
            if unusable or isinstance(error, NotIsolated):
                raise EngineUnavailable(str(error)) from None

    def _test_network(self, *, log: bool = True, again: bool = False) -> None:
        with self._test_lock:
            if not (self._network.needs_test or again):
                return
            pods, doubt = [], self._network.doubt
            with closing(OwnerJob(self._api, None)) as owner:

                def start_pod(network: Network) -> Pod:
                    pod = self._start_pod(owner, self._test_runtime, 1, _TEST_POD, network)
                    pods.append(pod)
                    return pod

                self._network.test(start_pod)
            self._facts = pods[0].facts
            if not again or self._network.doubt != doubt:
                self._announce(log)

    def _announce(self, log: bool) -> None:
        """Say how the network is closed. The worker logs the host's warnings when it starts."""
        warnings = [_GROUP_KILL] * self._facts.kills_as_group
        if self._network.doubt and self._settings.kubernetes_network != "seccomp":
            warnings.append(self._network.summary())
        else:
            logger.info("%s", self._network.summary())
            warnings += [_OWN_NODE] * self._network.allows_sockets
        self.host.warnings[:] = warnings
        for warning in warnings if log else ():
            logger.warning("%s", warning)

    def _owner(self, labels: WorkerLabels) -> OwnerJob:
        with self._lock:
            if labels not in self._owners:
                self._owners[labels] = OwnerJob(self._api, labels)
            return self._owners[labels]

    def _start_pod(
        self, owner: OwnerJob, runtime: Runtime, disk_mb: int, size: Resources, network: Network
    ) -> Pod:
        """A pod that is connected, but not yet confined."""
        profile, name = self._seccomp_profile, f"sandbox-{secrets.token_hex(8)}"
        labels, reference = {f"{LABEL_PREFIX}holder": self._holder}, owner.reference()
        labels[f"{LABEL_PREFIX}owner"] = reference["name"]
        image, uid = self._references[runtime.name], self._take_uid(name)
        plan = config.PodPlan(
            name, runtime, image, disk_mb, size, uid, network, profile, labels, reference
        )
        pod = Pod(self._api, self._watch, plan, self.capabilities(runtime), self._remove_later)
        try:
            manifest = config.pod_manifest(self._settings, plan)
            pod.start(manifest, self._settings.kubernetes_schedule_timeout_s)
        except BaseException as error:
            pod.destroy(force=True)
            owner.doubt()
            lacks_profile = isinstance(error, DidNotStart) and "seccomp" in str(error).lower()
            if profile == RUNTIME_DEFAULT or not lacks_profile:
                raise
            self._do_without_node_profile()
            return self._start_pod(owner, runtime, disk_mb, size, network)
        return pod

    def _do_without_node_profile(self) -> None:
        with self._lock:
            profile, self._seccomp_profile = self._seccomp_profile, RUNTIME_DEFAULT
        if profile != RUNTIME_DEFAULT:
            logger.info(
                "A node lacks the seccomp profile %s, so sandboxes get RuntimeDefault with "
                "sandpool's filter on top.",
                profile,
            )

    def _take_uid(self, pod: str) -> int:
        """At random, since workers do not confer. Two pods with one uid share a process limit."""
        first, last = map(int, self._settings.kubernetes_uids.split("-"))
        with self._lock:
            candidates = [first + secrets.randbelow(last - first + 1) for _ in range(8)]
            taken = set(self._uids.values())
            self._uids[pod] = uid = min(candidates, key=taken.__contains__)
        return uid

    def _remove_later(self, pod: str) -> None:
        with suppress(RuntimeError):  # The worker is stopping, and the pod goes with its owner.
            self._remover.submit(self._remove, pod)

    def _remove(self, pod: str) -> None:
        """Best effort: `remove_orphans` finds whatever this leaves."""
        with suppress(EngineError):
            self._api.delete("delete a sandbox's pod", f"{self._api.pods}/{pod}")
        self._watch.forget(pod)
        with self._lock:
            self._uids.pop(pod, None)

    def _count_pods(self, path: str) -> int:
        """How many pods go when this pod or owner is deleted."""
        if path.startswith(self._api.pods):
            return 1
        owned = f"{LABEL_PREFIX}owner={path.rpartition('/')[2]}"
        return len(self._api.get("list pods", self._api.pods, labelSelector=owned)["items"])
