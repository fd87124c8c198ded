"""Translates sandbox/policy.py, which gives the reasons, into Docker's container options."""

from sandpool.models.runtime import Runtime
from sandpool_worker.engines.options import Options, merge
from sandpool_worker.sandbox import policy
from sandpool_worker.sandbox.engine import ContainerSpec, Resources
from sandpool_worker.sandbox.policy import Guard

LABEL_PREFIX = "sandpool."
NETWORK = "sandpool"
_CPU_PERIOD_US = 100_000


def uses_host_kernel(runtime: Runtime) -> bool:
    return runtime.oci_runtime in (None, "runc", "crun")


def container_config(spec: ContainerSpec, size: Resources, *, apparmor: bool) -> Options:
    """The body of Docker's create request."""
    runtime = spec.runtime
    labels = spec.labels._asdict() | {"runtime": runtime.name}
    # Only for speed: Docker then skips its network set-up, and writes no /etc/hosts.
    # gVisor copies its loopback from that set-up.
    offline = not runtime.network and spec.image.resolves_localhost and uses_host_kernel(runtime)
    config = {
        "Image": spec.image.id,
        "Entrypoint": list(policy.SUPERVISOR_COMMAND),
        "Cmd": list(runtime.preload),
        "WorkingDir": policy.WORKSPACE,
        "Labels": {LABEL_PREFIX + name: value for name, value in labels.items()},
        "NetworkDisabled": offline,
        **dict.fromkeys(("OpenStdin", "AttachStdin", "AttachStdout", "AttachStderr"), True),
    }
    return merge(config, *guard_options(spec, size, apparmor=apparmor).values())


def update_config(size: Resources) -> Options:
    """The body of Docker's update request."""
    return dict(merge(*_cgroup_options(size).values())["HostConfig"])


def guard_options(spec: ContainerSpec, size: Resources, *, apparmor: bool) -> dict[Guard, Options]:
    """Each guard's part of the create request."""
    runtime = spec.runtime
    env = [f"{name}={value}" for name, value in policy.environment(runtime).items()]
    # Docker would give an image's VOLUME unbounded space on the host's disk.
    declared = {path.rstrip("/") for path in spec.image.volumes} - runtime.volumes.keys()
    covers = dict.fromkeys(declared, "ro,size=4k")
    return {
        Guard.NON_ROOT: {"User": f"{policy.UID}:{policy.GID}"},
        Guard.NO_CAPABILITIES: _host(CapDrop=["ALL"]),
        Guard.NO_NEW_PRIVILEGES: _host(SecurityOpt=["no-new-privileges"]),
        Guard.SECCOMP: _host(SecurityOpt=[f"seccomp={policy.seccomp_profile()}"]),
        Guard.APPARMOR: _host(SecurityOpt=[f"apparmor={policy.APPARMOR_PROFILE}"] * apparmor),
        Guard.GUEST_KERNEL: _host(Runtime=runtime.oci_runtime or ""),
        Guard.SUPERVISOR: {"Healthcheck": {"Test": ["NONE"]}} | _host(Init=False),
        Guard.ENVIRONMENT: {"Env": env, "Hostname": policy.HOSTNAME},
        Guard.NAMESPACES: _host(IpcMode="private", CgroupnsMode="private"),
        Guard.NETWORK: _host(NetworkMode=NETWORK if runtime.network else "none"),
        Guard.DEVICES: {},  # Docker does this for every unprivileged container.
        Guard.READ_ONLY_ROOT: _host(ReadonlyRootfs=True, Tmpfs=covers),
        Guard.SCRATCH: _host(Tmpfs=policy.scratch_mounts(runtime, spec.disk_mb)),
        Guard.VOLUMES: _host(Mounts=[_mount(*volume) for volume in runtime.volumes.items()]),
        **_cgroup_options(size),
        Guard.NO_CORE_DUMPS: _ulimit("core", policy.CORE_LIMIT_BYTES),
        Guard.OPEN_FILES: _ulimit("nofile", policy.max_open_files(runtime)),
        Guard.NO_LOG: _host(LogConfig={"Type": "none"}),
        Guard.CLEANUP: {"StdinOnce": True} | _host(AutoRemove=True),
    }


def _cgroup_options(size: Resources) -> dict[Guard, Options]:
    return {
        Guard.MEMORY: _host(Memory=size.memory_bytes),
        Guard.NO_SWAP: _host(MemorySwap=size.memory_bytes),
        Guard.CPU: _host(CpuPeriod=_CPU_PERIOD_US, CpuQuota=round(size.cpus * _CPU_PERIOD_US)),
        Guard.PROCESSES: _host(PidsLimit=size.processes),
    }


def _host(**options: object) -> Options:
    return {"HostConfig": options}


def _ulimit(name: str, limit: int) -> Options:
    return _host(Ulimits=[{"Name": name, "Soft": limit, "Hard": limit}])


def _mount(inside: str, outside: str) -> Options:
    mount: Options = {"Source": outside, "Target": inside, "ReadOnly": True}
    if not outside.startswith("/"):
        return mount | {"Type": "volume"}
    # A recursive bind would bring along the mounts below the folder, and those are writable.
    return mount | {"Type": "bind", "BindOptions": {"NonRecursive": True}}
