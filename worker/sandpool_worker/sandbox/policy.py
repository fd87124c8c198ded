"""The security policy: each guard of a sandbox, and what it prevents, in no engine's terms.

An engine translates every guard, or lists it in `Capabilities.missing_guards`.
"""

import functools
import json
from enum import Enum

from sandpool.assets import asset
from sandpool.models.runtime import Runtime
from sandpool_worker.sandbox.placeholders import PIP_ENV, startup_env

UID = GID = 1000
HOSTNAME = "sandbox"
WORKSPACE = "/workspace"
SUPERVISOR_COMMAND = ("python3", "-u", "/opt/sandpool/supervisor/__main__.py")
APPARMOR_PROFILE = "sandpool"
CORE_LIMIT_BYTES = 1
"""Only 1, and not 0, also stops a dump that the host pipes to a handler. seccomp keeps it at 1."""

# Docker and Kubernetes add the like of these four to every container. Other engines take them here.
MASKED_PATHS = (
    # The kernel's memory, and the keys and timers of the host's processes.
    *("/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/timer_stats"),
    *("/proc/latency_stats", "/proc/sched_debug"),
    # The host's hardware and firmware.
    *("/proc/acpi", "/proc/asound", "/proc/scsi", "/sys/firmware"),
    # Counters from which a program could infer its neighbours' work.
    *("/proc/interrupts", "/sys/devices/virtual/powercap"),
    "/sys/devices/system/cpu/cpu*/thermal_throttle",
)
"""Patterns of the paths that look empty."""
READ_ONLY_PATHS = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")
"""Writing to these would reconfigure the host."""
DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
    "ptmx": (5, 2),
    "pts": (136, None),
}
"""The major and minor numbers of the only devices that open."""
SYSCTLS = {"net.ipv4.ip_unprivileged_port_start": "0"}
"""A program may serve on port 80 of its own loopback."""

_ENV = {
    "HOME": "/tmp",
    "USER": "sandbox",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",  # No __pycache__ among the produced files.
}


class Guard(Enum):
    """One restriction on a sandbox's container."""

    NON_ROOT = "Not root, so a flaw in the kernel's or the runtime's checks finds no privilege."
    NO_CAPABILITIES = "No raw sockets, chown, mknod or any other part of root's power."
    NO_NEW_PRIVILEGES = "A setuid program in the image gains nothing."
    SECCOMP = "Most system calls, and so most of the kernel's flaws, are out of reach."
    APPARMOR = "A second barrier around /proc, /sys, mounts and ptrace."
    GUEST_KERNEL = "If the runtime names one, such as gVisor, it answers the system calls."
    SUPERVISOR = "It is process 1, which shields it from signals, and it starts every process."
    ENVIRONMENT = "Neither the worker's variables nor the host's name is passed on."
    NAMESPACES = "It sees only its own processes, IPC objects and cgroup."
    NETWORK = "Only its own loopback, unless the runtime has a network. Never another sandbox."
    DEVICES = "No device of the host's, and no access to the sensitive parts of /proc and /sys."
    READ_ONLY_ROOT = "Nothing is written to the image or the host's disk, not even in a VOLUME."
    SCRATCH = "Writable folders are bounded in bytes and files, with no devices or setuid."
    VOLUMES = "No host path is visible but those that the operator names, and only to read."
    MEMORY = "Limited by cgroup, not by address space, of which JVMs and sanitizers reserve more."
    NO_SWAP = "A memory hog is stopped, and cannot slow the host's disk instead."
    CPU = "A busy program cannot take its neighbours' cores."
    PROCESSES = "A fork loop cannot fill the host's process table."
    NO_CORE_DUMPS = "A crash writes no core file, and starts no handler on the host."
    OPEN_FILES = "A program cannot fill the host's file table."
    NO_LOG = "Output cannot fill the host's disk through a log, or be read there later."
    CLEANUP = "The container ends with its channel and leaves nothing, even if the worker died."


def environment(runtime: Runtime) -> dict[str, str]:
    """The supervisor's variables, beside those of the image."""
    return _ENV | (PIP_ENV if runtime.network else {}) | startup_env(runtime)


def max_open_files(runtime: Runtime) -> int:
    """The container's limit on descriptors. The supervisor lowers it for each step."""
    return max(runtime.ceilings.open_files, runtime.compile_limits.open_files, 1024)


def scratch_mounts(runtime: Runtime, disk_mb: int) -> dict[str, str]:
    """Each writable folder, with its options as tmpfs takes them."""
    inodes = 2048 + 128 * disk_mb
    common = f"rw,nosuid,nodev,size={disk_mb}m,nr_inodes={inodes},uid={UID},gid={GID}"
    execution = "exec" if runtime.executable else "noexec"
    return {
        WORKSPACE: f"{common},mode=755,{execution}",
        "/tmp": f"{common},mode=1777,{execution}",
        "/dev/shm": f"{common},mode=1777,noexec",
    }


@functools.cache
def seccomp_profile() -> str:
    """The profile as compact JSON, without comments, since every container stores a copy."""
    profile = json.loads(asset("profiles", "seccomp.json").read_bytes())
    for group in profile["syscalls"]:
        group.pop("comment", None)
    return json.dumps(profile, separators=(",", ":"))
