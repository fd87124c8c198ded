"""Every option of a sandbox's container, each with what it prevents."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from sandpool.assets import asset
from sandpool.models.runtime import Runtime
from sandpool_worker.images import Image
from sandpool_worker.sandbox.channel import Resources
from sandpool_worker.sandbox.placeholders import PIP_ENV, startup_env

APPARMOR_PROFILE = "sandpool"
NETWORK = "sandpool"
NETWORK_OPTIONS = {"com.docker.network.bridge.enable_icc": "false"}
"""For runtimes with a network: one job cannot reach another."""
NETWORK_INTERFACE = {"com.docker.network.bridge.name": "sandpool0"}
"""A name that the operator's firewall rules can rely on."""

_CPU_PERIOD_US = 100_000
_ENV = {
    "HOME": "/tmp",
    "USER": "sandbox",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",  # No __pycache__ among the produced files.
}


@dataclass(frozen=True)
class ContainerSpec:
    """What is fixed once a container exists."""

    runtime: Runtime
    image: Image
    disk_mb: int

    @property
    def native(self) -> bool:
        """Whether the host's kernel runs the program. If not, `docker update` may be missing."""
        return is_native(self.runtime)


def is_native(runtime: Runtime) -> bool:
    return runtime.oci_runtime in (None, "runc", "crun")


def container_config(
    shape: ContainerSpec, size: Resources, labels: dict[str, str], *, apparmor: bool
) -> dict[str, Any]:
    """The body of Docker's create request."""
    runtime = shape.runtime
    env = _ENV | (PIP_ENV if runtime.network else {}) | startup_env(runtime)
    return {
        "Image": shape.image.id,
        "Entrypoint": ["python3", "-u", "/opt/sandpool/supervisor/__main__.py"],
        "Cmd": list(runtime.preload),
        "WorkingDir": "/workspace",
        "Labels": labels,
        # Not root, so a flaw in the kernel's or runc's checks finds no privilege to use.
        "User": "1000:1000",
        # Nothing of the worker's environment, or of the host's name, is passed on.
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Hostname": "sandbox",
        # An image's own health check would start processes that the supervisor does not know.
        "Healthcheck": {"Test": ["NONE"]},
        # The channel. With StdinOnce it closes when the worker dies, and the supervisor leaves.
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True),
        "AttachStderr": True,
        # Only for speed: Docker then skips its network set-up, and writes no /etc/hosts.
        # gVisor copies its loopback from that set-up.
        "NetworkDisabled": not runtime.network and shape.image.resolves_localhost and shape.native,
        "HostConfig": _confinement(runtime, apparmor) | _storage(shape) | resources(size),
    }


def resources(size: Resources) -> dict[str, Any]:
    """The cgroup's limits, as both create and update take them."""
    return {
        # By cgroup and never by address space, which JVMs and sanitizers reserve far more of.
        "Memory": size.memory_bytes,
        # No swap, so that a memory hog cannot slow the host's disk instead of stopping.
        "MemorySwap": size.memory_bytes,
        # A busy program cannot take its neighbours' cores.
        "CpuPeriod": _CPU_PERIOD_US,
        "CpuQuota": round(size.cpus * _CPU_PERIOD_US),
        # A fork loop cannot fill the host's process table.
        "PidsLimit": size.processes,
    }


def _confinement(runtime: Runtime, apparmor: bool) -> dict[str, Any]:
    most_open_files = max(runtime.ceilings.open_files, runtime.compile_limits.open_files, 1024)
    return {
        # No raw sockets, chown, mknod or any other part of root's power.
        "CapDrop": ["ALL"],
        "SecurityOpt": [
            # A setuid program in the image gains nothing.
            "no-new-privileges",
            # Most of the kernel, and so most of its flaws, is out of reach.
            f"seccomp={_seccomp_profile()}",
            # A second fence around /proc, /sys, mounts and ptrace.
            *([f"apparmor={APPARMOR_PROFILE}"] if apparmor else []),
        ],
        # Only its own loopback: nothing leaks out, and no service of the host is near.
        "NetworkMode": NETWORK if runtime.network else "none",
        # No shared memory or message queue is visible from another container.
        "IpcMode": "private",
        # It sees its own cgroup, where the supervisor reads the counters, and no other.
        "CgroupnsMode": "private",
        # The supervisor must be process 1, which is what shields it from signals.
        "Init": False,
        "Ulimits": [
            # A crash writes no core file. Only 1, and not 0, also keeps it from a handler that
            # the host pipes dumps to, so the seccomp profile keeps a program from lowering it.
            {"Name": "core", "Soft": 1, "Hard": 1},
            # Bounds the host's file table. The supervisor lowers it to each step's limit.
            {"Name": "nofile", "Soft": most_open_files, "Hard": most_open_files},
        ],
        # gVisor, if the operator chose it: the host's kernel is then not the program's.
        "Runtime": runtime.oci_runtime or "",
        # Output cannot fill the host's disk through Docker's log, or be read there later.
        "LogConfig": {"Type": "none"},
        # Nothing is left when it ends, even if its worker has died.
        "AutoRemove": True,
    }


def _storage(shape: ContainerSpec) -> dict[str, Any]:
    # Bounded in bytes and in files. No device nodes or setuid programs.
    inodes = 2048 + 128 * shape.disk_mb
    scratch = f"rw,nosuid,nodev,size={shape.disk_mb}m,nr_inodes={inodes},uid=1000,gid=1000"
    execution = "exec" if shape.runtime.executable else "noexec"
    writable = {
        "/workspace": f"{scratch},mode=755,{execution}",
        "/tmp": f"{scratch},mode=1777,{execution}",
        "/dev/shm": f"{scratch},mode=1777,noexec",
    }
    # Docker would give an image's VOLUME unbounded space on the host's disk.
    declared = {path.rstrip("/") for path in shape.image.volumes} - shape.runtime.volumes.keys()
    return {
        # The image cannot be changed, and nothing is written to the host's disk.
        "ReadonlyRootfs": True,
        "Tmpfs": dict.fromkeys(declared, "ro,size=4k") | writable,
        # No host path is visible but those that the operator names, and those only to read.
        "Mounts": [
            _read_only(outside, inside) for inside, outside in shape.runtime.volumes.items()
        ],
    }


def _read_only(outside: str, inside: str) -> dict[str, Any]:
    mount: dict[str, Any] = {"Source": outside, "Target": inside, "ReadOnly": True}
    if not outside.startswith("/"):
        return mount | {"Type": "volume"}
    # A mount below the folder would come along, and be writable.
    return mount | {"Type": "bind", "BindOptions": {"NonRecursive": True}}


@functools.cache
def _seccomp_profile() -> str:
    profile = json.loads(asset("profiles", "seccomp.json").read_bytes())
    for group in profile["syscalls"]:
        group.pop("comment", None)  # Docker stores and rewrites this with every container.
    return json.dumps(profile, separators=(",", ":"))
