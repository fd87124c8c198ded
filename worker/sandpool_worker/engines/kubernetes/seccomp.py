"""The policy's seccomp profile, in the forms that pods need.

`python -m sandpool_worker.engines.kubernetes.seccomp` prints the one to install on the nodes.
"""

import functools
import json
from typing import Any

from sandpool_worker.sandbox.policy import seccomp_profile
from sandpool_worker.sandbox.seccomp import compile_profile

_AF_UNIX = 1
_SETTING_LIMITS = ["prlimit64", "setrlimit"]


@functools.cache
def pod_filter(*, sockets: bool) -> bytes:
    """The filter that a pod puts on itself. Without `sockets`, it can make only Unix ones."""
    profile = json.loads(seccomp_profile())
    if not sockets:
        profile["syscalls"] = [each for each in profile["syscalls"] if not _opens_network(each)]
    return compile_profile(profile)


def node_profile() -> dict[str, Any]:
    """The profile, but with a core limit that can be set: a pod has to set its own."""
    profile: dict[str, Any] = json.loads(seccomp_profile())
    others = [each for each in profile["syscalls"] if each["names"][0] not in _SETTING_LIMITS]
    return profile | {"syscalls": [*others, {"action": "SCMP_ACT_ALLOW", "names": _SETTING_LIMITS}]}


def _opens_network(group: dict[str, Any]) -> bool:
    only_unix = {"index": 0, "op": "SCMP_CMP_EQ", "value": _AF_UNIX}
    return "socket" in group["names"] and only_unix not in group.get("args", ())


if __name__ == "__main__":
    print(json.dumps(node_profile(), indent=2))
