"""What the Docker daemon says of itself: how large its machine is, and which limits it enforces."""

from collections.abc import Mapping
from typing import Any

from sandpool.errors import DockerUnavailable
from sandpool.formatting import MIB
from sandpool_worker.sandbox.interface import Host

_CGROUP_REMEDY = (
    "enable that cgroup controller (`cgroup_enable=memory` on the kernel's command line; for "
    "rootless Docker, cgroup v2 with delegation)."
)


def assess(info: Mapping[str, Any]) -> Host:
    """Raise `DockerUnavailable` where Docker would accept a limit and silently ignore it."""
    if info.get("OSType") != "linux":
        raise DockerUnavailable("Docker is not running Linux containers; switch it to them.")
    for flag, limit in (("MemoryLimit", "memory"), ("PidsLimit", "process")):
        if not info.get(flag):
            raise DockerUnavailable(
                f"This Docker daemon would ignore the {limit} limit; {_CGROUP_REMEDY}"
            )
    if not has_security_option(info, "seccomp"):
        raise DockerUnavailable("This Docker daemon lacks seccomp; use a kernel that has it.")
    warnings = []
    if not info.get("SwapLimit"):
        warnings.append(
            "Docker cannot limit swap here, so a program can swap past its memory limit; turn "
            "swap off, or boot with `swapaccount=1`."
        )
    if not info.get("CpuCfsQuota"):
        warnings.append(f"Docker would ignore the `cpus` limit here; {_CGROUP_REMEDY}")
    return Host(cpus=info["NCPU"], memory_mb=info["MemTotal"] // MIB, warnings=warnings)


def has_security_option(info: Mapping[str, Any], name: str) -> bool:
    return any(f"name={name}" in option for option in info.get("SecurityOptions") or ())
