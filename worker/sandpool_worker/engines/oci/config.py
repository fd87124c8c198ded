"""Translates sandbox/policy.py, which gives the reasons, into an OCI bundle's config.json."""

import base64
import functools
import glob
import json
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sandpool_worker.engines.oci.cgroups import MOUNT_POINT, UNIFIED, Cgroup
from sandpool_worker.engines.oci.oci_runtimes import Kind, OciRuntime
from sandpool_worker.engines.oci.users import HostUser, IdMap
from sandpool_worker.engines.options import Options, merge
from sandpool_worker.sandbox import policy
from sandpool_worker.sandbox.engine import ContainerSpec
from sandpool_worker.sandbox.policy import Guard
from sandpool_worker.sandbox.seccomp import compile_filter

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CAPABILITY_SETS = ("bounding", "effective", "inheritable", "permitted", "ambient")
_INERT = "nosuid,noexec,nodev"
_MOST_TERMINALS = 128
"""The host has 4,096 for everything on it."""


class Placement(NamedTuple):
    """What the host gives one container."""

    oci_runtime: OciRuntime
    rootfs: Path
    dev: Path
    image_env: Sequence[str]
    user: HostUser
    cgroup: Cgroup
    cgroup_name: str
    apparmor_profile: str | None


def bundle_config(spec: ContainerSpec, place: Placement) -> Options:
    command = [*policy.SUPERVISOR_COMMAND, *spec.runtime.preload]
    config = {"ociVersion": "1.0.2", "root": {"path": str(place.rootfs)}}
    config |= _process(args=command, cwd=policy.WORKSPACE)
    return merge(config, *guard_options(spec, place).values())


def rlimits(spec: ContainerSpec) -> dict[str, int]:
    return {"core": policy.CORE_LIMIT_BYTES, "nofile": policy.max_open_files(spec.runtime)}


def guard_options(spec: ContainerSpec, place: Placement) -> dict[Guard, Options]:
    """Each guard's part of the configuration. Mounts are made in this order."""
    runtime, profile = spec.runtime, place.apparmor_profile
    user = {"uid": policy.UID, "gid": policy.GID, "additionalGids": [policy.GID], "umask": 0o022}
    covers = [_mount(path, "tmpfs", f"ro,{_INERT},size=4k") for path in spec.image.volumes]
    scratch = policy.scratch_mounts(runtime, spec.disk_mb)
    in_cgroup = _linux(cgroupsPath=f"/{place.cgroup_name}")  # cgroups.py writes the limits.
    return {
        Guard.NON_ROOT: _process(user=user) | _user_namespace(place),
        Guard.NO_CAPABILITIES: _process(capabilities={name: [] for name in _CAPABILITY_SETS}),
        Guard.NO_NEW_PRIVILEGES: _process(noNewPrivileges=True),
        Guard.SECCOMP: _seccomp(place.oci_runtime.kind),
        Guard.APPARMOR: _process(apparmorProfile=profile) if profile else {},
        Guard.GUEST_KERNEL: {},  # By the choice of OCI runtime.
        Guard.SUPERVISOR: _namespaces("pid"),
        Guard.ENVIRONMENT: _process(env=_env(spec, place)) | {"hostname": policy.HOSTNAME},
        Guard.NAMESPACES: _namespaces("mount", "ipc", "uts", "cgroup"),
        Guard.NETWORK: merge(_namespaces("network"), _linux(sysctl=policy.SYSCTLS)),
        Guard.DEVICES: merge(_dev(place), _kernel_files(), {"mounts": _cgroup_mounts(place)}),
        Guard.READ_ONLY_ROOT: {"root": {"readonly": True}, "mounts": covers},
        Guard.SCRATCH: {"mounts": [_mount(path, "tmpfs", scratch[path]) for path in scratch]},
        Guard.VOLUMES: {},  # A runtime that has any runs on Docker.
        Guard.MEMORY: in_cgroup | _process(oomScoreAdj=_oom_score_adj()),
        **dict.fromkeys((Guard.NO_SWAP, Guard.CPU, Guard.PROCESSES), in_cgroup),
        Guard.NO_CORE_DUMPS: _rlimit("core", spec, place),
        Guard.OPEN_FILES: _rlimit("nofile", spec, place),
        Guard.NO_LOG: _process(terminal=False),  # Its streams are the worker's own sockets.
        Guard.CLEANUP: {},  # The supervisor ends with its channel. leftovers.py does the rest.
    }


def _oom_score_adj() -> int:
    """If the OOM killer is to spare the worker, no job may inherit that."""
    return max(0, int(Path("/proc/self/oom_score_adj").read_text()))


def _env(spec: ContainerSpec, place: Placement) -> list[str]:
    env = {"PATH": _DEFAULT_PATH, "HOSTNAME": policy.HOSTNAME}
    env |= (each.partition("=")[::2] for each in place.image_env)
    return [f"{name}={value}" for name, value in (env | policy.environment(spec.runtime)).items()]


def _user_namespace(place: Placement) -> Options:
    def mappings(ranges: IdMap) -> list[Options]:
        return [dict(zip(("containerID", "hostID", "size"), each, strict=True)) for each in ranges]

    user = place.user
    # gVisor keeps its own quotas, and cannot join a user namespace.
    namespace = {"type": "user"} | (
        {} if place.oci_runtime.kind == "runsc" else {"path": user.namespace_path}
    )
    return _linux(
        namespaces=[namespace],
        uidMappings=mappings(user.uid_map),
        gidMappings=mappings(user.gid_map),
    )


@functools.cache
def _seccomp(kind: Kind) -> Options:
    profile = json.loads(policy.seccomp_profile())
    if kind != "crun":
        # Without the architecture, an older runc answers newer calls with EPERM.
        own = {"architectures": [f"SCMP_ARCH_{platform.machine().upper()}"]}
        return _linux(seccomp={key: profile[key] for key in ("defaultAction", "syscalls")} | own)
    # crun's own translation would answer newer calls with EPERM. Should it ever ignore ours, it is
    # left with a profile that allows nothing.
    annotations = {"run.oci.seccomp_bpf_data": base64.b64encode(compile_filter()).decode()}
    return {"annotations": annotations} | _linux(
        seccomp={"defaultAction": profile["defaultAction"]}
    )


def _dev(place: Placement) -> Options:
    """Left to itself, a runtime would bind the host's own devices. gVisor makes its own."""
    if place.oci_runtime.kind == "runsc":
        return {"mounts": [_mount("/dev", "tmpfs", "nosuid,mode=755,size=65536k")]}
    return {"mounts": [_mount("/dev", "bind", "bind,ro,nosuid") | {"source": str(place.dev)}]}


@functools.cache
def _kernel_files() -> Options:
    """/proc, /sys and the mounts in /dev, without their dangerous parts."""
    terminals = f"newinstance,ptmxmode=0666,mode=0620,gid=5,max={_MOST_TERMINALS}"
    mounts = [
        _mount("/proc", "proc", _INERT),
        _mount("/dev/pts", "devpts", f"nosuid,noexec,{terminals}"),
        _mount("/dev/mqueue", "mqueue", _INERT),
        _mount("/sys", "sysfs", f"ro,{_INERT}"),
    ]
    devices: list[Options] = [{"allow": False, "access": "rwm"}]
    for major, minor in policy.DEVICES.values():
        numbers = {"major": major} | ({} if minor is None else {"minor": minor})
        devices.append({"allow": True, "type": "c", **numbers, "access": "rwm"})
    # A runtime skips a path that is absent, and a module that is loaded later may add it.
    masked = [
        path
        for pattern in policy.MASKED_PATHS
        for path in (glob.glob(pattern) if "*" in pattern else [pattern])
    ]
    return {"mounts": mounts} | _linux(
        maskedPaths=masked,
        readonlyPaths=list(policy.READ_ONLY_PATHS),
        resources={"devices": devices},
    )


def _cgroup_mounts(place: Placement) -> list[Options]:
    """Its own cgroup, to read. gVisor has none to show."""
    if place.oci_runtime.kind == "runsc":
        return []
    cgroup = place.cgroup
    mounts = [] if cgroup.is_v2 else [_mount(str(MOUNT_POINT), "tmpfs", f"{_INERT},mode=555")]
    for controller in sorted(cgroup.folders.keys() - {"devices"}):
        folder = cgroup.folders[controller]
        target = MOUNT_POINT if controller == UNIFIED else MOUNT_POINT / controller
        mounts.append(_mount(str(target), "bind", f"bind,ro,{_INERT}") | {"source": str(folder)})
    return mounts


def _mount(target: str, kind: str, options: str) -> Options:
    return {"destination": target, "type": kind, "source": kind, "options": options.split(",")}


def _namespaces(*kinds: str) -> Options:
    return _linux(namespaces=[{"type": kind} for kind in kinds])


def _rlimit(name: str, spec: ContainerSpec, place: Placement) -> Options:
    if place.oci_runtime.inherits_rlimits:
        return {}
    limit = rlimits(spec)[name]
    return _process(rlimits=[{"type": f"RLIMIT_{name.upper()}", "soft": limit, "hard": limit}])


def _process(**options: object) -> Options:
    return {"process": options}


def _linux(**options: object) -> Options:
    return {"linux": options}
