"""Translates sandbox/policy.py, which gives the reasons, into a pod's manifest.

The guards that a manifest cannot express are added by sandbox_image/supervisor/pod_entry.py.
"""

import json
import platform
from dataclasses import dataclass
from typing import Any, Literal

from sandpool.formatting import MIB
from sandpool.models.runtime import Runtime
from sandpool.settings import Settings
from sandpool_worker.engines.options import Options, merge
from sandpool_worker.sandbox import policy
from sandpool_worker.sandbox.engine import Resources, WorkerLabels
from sandpool_worker.sandbox.policy import Guard

Network = Literal["none", "open", "control"]
"""The label by which the chart's policies select pods. `control` may reach only the workers."""

LABEL_PREFIX = "sandpool."
SANDBOX, RELAY = "sandbox", "relay"
RUNTIME_DEFAULT = "RuntimeDefault"
OUR_TASKS = 3
"""The supervisor, and the relay's two processes."""
RELAY_RESOURCES = {"cpu": "250m", "memory": "32Mi"}
_SCRATCH = {"workspace": policy.WORKSPACE, "tmp": "/tmp", "shm": "/dev/shm"}
_HOST_KERNEL_CLASSES = (None, "runc", "crun")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class PodPlan:
    """What differs from one pod to the next."""

    name: str
    runtime: Runtime
    image: str
    disk_mb: int
    size: Resources
    uid: int
    network: Network
    seccomp_profile: str
    labels: dict[str, str]
    owner: Options


def local_architecture() -> str:
    """As Kubernetes names it. Sandboxes share it, since the worker compiles their filter."""
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def runtime_class(settings: Settings, runtime: Runtime) -> str | None:
    return runtime.oci_runtime or settings.kubernetes_runtime_class


def uses_host_kernel(settings: Settings, runtime: Runtime) -> bool:
    return runtime_class(settings, runtime) in _HOST_KERNEL_CLASSES


def names_in(setting: str) -> list[str]:
    return setting.replace(",", " ").split()


def script(name: str, *args: str) -> list[str]:
    """The command that runs one of the supervisor's files."""
    return ["python3", "-I", "-S", f"/opt/sandpool/supervisor/{name}.py", *args]


def limits(size: Resources) -> dict[str, str]:
    return {"cpu": f"{round(size.cpus * 1000)}m", "memory": str(size.memory_bytes)}


def guaranteed(amounts: dict[str, str]) -> Options:
    """Equal requests and limits. The OOM killer then prefers the program to its supervisor."""
    return {"resources": {"requests": amounts, "limits": amounts}}


def pod_manifest(settings: Settings, plan: PodPlan) -> Options:
    """It holds nothing of a job: code, input and variables all travel over the exec stream."""
    parts = merge(_frame(settings, plan), *guard_options(settings, plan).values())
    containers = [{"name": name, **merge(parts["both"], parts[name])} for name in (RELAY, SANDBOX)]
    spec = parts["spec"] | {"containers": containers}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": parts["metadata"], "spec": spec}


def guard_options(settings: Settings, plan: PodPlan) -> dict[Guard, Options]:
    """Each guard's part of the manifest: of `metadata`, `spec`, one container, or `both`."""
    runtime, host_kernel = plan.runtime, uses_host_kernel(settings, plan.runtime)
    chosen_class = runtime_class(settings, runtime)
    return {
        Guard.NON_ROOT: _context("both", runAsNonRoot=True, runAsGroup=policy.GID),
        Guard.NO_CAPABILITIES: _context("both", capabilities={"drop": ["ALL"]}),
        Guard.NO_NEW_PRIVILEGES: _context("both", allowPrivilegeEscalation=False),
        Guard.SECCOMP: _seccomp(plan.seccomp_profile),
        Guard.GUEST_KERNEL: {"spec": {"runtimeClassName": chosen_class} if chosen_class else {}},
        Guard.SUPERVISOR: {"spec": {"shareProcessNamespace": False}},
        Guard.ENVIRONMENT: {
            "spec": {
                "hostname": policy.HOSTNAME,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
            }
        },
        Guard.NAMESPACES: {},  # Kubernetes does this, and the next, for every unprivileged pod.
        Guard.DEVICES: {},
        Guard.NETWORK: _network(plan.network),
        Guard.READ_ONLY_ROOT: _context("both", readOnlyRootFilesystem=True),
        Guard.SCRATCH: _scratch(plan.disk_mb, own_folders=host_kernel),
        Guard.VOLUMES: merge(*(_claim(n, *each) for n, each in enumerate(runtime.volumes.items()))),
        Guard.MEMORY: {SANDBOX: guaranteed(limits(plan.size)), RELAY: guaranteed(RELAY_RESOURCES)},
        Guard.CPU: {},  # With the memory.
        Guard.NO_SWAP: {},  # A Guaranteed pod gets none.
        Guard.PROCESSES: _own_user(plan.uid) if host_kernel else _guest_users(),
        Guard.NO_CORE_DUMPS: {},  # pod_entry.py sets this limit, and the next.
        Guard.OPEN_FILES: {},
        # The termination log is a file on the node's disk that any user may write, so hide it.
        Guard.NO_LOG: {SANDBOX: {"terminationMessagePath": "/root/termination-log"}},
        Guard.CLEANUP: {
            "metadata": {"ownerReferences": [plan.owner]},
            "spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1},
        },
    }


def owner_manifest(name: str, labels: WorkerLabels | None, deadline_s: int) -> Options:
    """A Job that never starts a pod. Its template must pass the namespace's rules all the same."""
    context = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": RUNTIME_DEFAULT},
    }
    container = {"name": "unused", "image": "unused.invalid/unused", "securityContext": context}
    metadata: Options = {"name": name}
    if labels:  # A label's value could not hold every worker's name.
        metadata["labels"] = {f"{LABEL_PREFIX}installation": labels.installation}
        metadata["annotations"] = {LABEL_PREFIX + k: v for k, v in labels._asdict().items()}
    spec = {
        "parallelism": 0,
        "activeDeadlineSeconds": deadline_s,
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _frame(settings: Settings, plan: PodPlan) -> Options:
    """All that is no guard: what the pod runs, and where."""
    platform_labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": local_architecture()}
    sysctls = [{"name": name, "value": value} for name, value in policy.SYSCTLS.items()]
    spec: dict[str, Any] = {
        "nodeSelector": json.loads(settings.kubernetes_node_selector) | platform_labels,
        "tolerations": json.loads(settings.kubernetes_tolerations),
        "imagePullSecrets": [{"name": each} for each in names_in(settings.kubernetes_pull_secrets)],
        "securityContext": {"sysctls": sysctls},
    }
    if settings.kubernetes_priority_class:
        spec["priorityClassName"] = settings.kubernetes_priority_class
    labels = plan.labels | {f"{LABEL_PREFIX}runtime": plan.runtime.name}
    return {
        "metadata": {"name": plan.name, "labels": labels},
        "spec": spec,
        "both": {"image": plan.image, "imagePullPolicy": settings.kubernetes_pull_policy},
        RELAY: {"command": script("relay", "wait"), "workingDir": "/"},
        SANDBOX: {"command": script("pod_entry"), "workingDir": policy.WORKSPACE},
    }


def _context(part: str, **options: object) -> Options:
    return {part: {"securityContext": options}}


def _seccomp(profile: str) -> Options:
    default = _context("spec", seccompProfile={"type": RUNTIME_DEFAULT})
    if profile == RUNTIME_DEFAULT:
        return default
    ours = {"type": "Localhost", "localhostProfile": profile}
    return default | _context(SANDBOX, seccompProfile=ours)


def _network(network: Network) -> Options:
    """Without a network a lookup fails at once. With one, the cluster's names stay unknown."""
    offline = {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    return {
        "metadata": {"labels": {f"{LABEL_PREFIX}network": network}},
        "spec": {"dnsPolicy": "Default"} if network == "open" else offline,
    }


def _scratch(disk_mb: int, *, own_folders: bool) -> Options:
    """`own_folders` mounts a folder that the relay makes in each volume. Kata has no `subPath`.

    The kubelet starts containers in order, and waits for a `postStart` hook before the next. An
    init container would do the same a second more slowly.
    """
    volumes = [_memory_volume(name, disk_mb * MIB) for name in _SCRATCH]
    mounts = [{"name": name, "mountPath": path} for name, path in _SCRATCH.items()]
    if not own_folders:
        return {"spec": {"volumes": volumes}, SANDBOX: {"volumeMounts": mounts}}
    return {
        "spec": {"volumes": volumes},
        SANDBOX: {"volumeMounts": [mount | {"subPath": "own"} for mount in mounts]},
        RELAY: {
            "volumeMounts": [{"name": name, "mountPath": f"/mnt/{name}"} for name in _SCRATCH],
            "lifecycle": {"postStart": {"exec": {"command": script("relay", "prepare")}}},
        },
    }


def _own_user(uid: int) -> Options:
    """A pod has no process limit of its own, and RLIMIT_NPROC counts a uid across the node."""
    passwd = {"name": "etc", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True}
    return _context("both", runAsUser=uid) | {
        "spec": {"volumes": [_memory_volume("etc", MIB)]},
        RELAY: {"volumeMounts": [{"name": "etc", "mountPath": "/mnt/etc"}]},
        SANDBOX: {"volumeMounts": [passwd]},
    }


def _guest_users() -> Options:
    """A guest kernel counts only this pod's processes. The relay's are another user's."""
    return _context(SANDBOX, runAsUser=policy.UID) | _context(RELAY, runAsUser=policy.UID + 1)


def _memory_volume(name: str, size_bytes: int) -> Options:
    return {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": str(size_bytes)}}


def _claim(number: int, inside: str, claim: str) -> Options:
    name, source = f"volume-{number}", {"claimName": claim, "readOnly": True}
    return {
        "spec": {"volumes": [{"name": name, "persistentVolumeClaim": source}]},
        SANDBOX: {"volumeMounts": [{"name": name, "mountPath": inside, "readOnly": True}]},
    }
