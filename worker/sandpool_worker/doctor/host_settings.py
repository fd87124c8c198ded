"""Checks the settings of Docker's host that can undo a guard: core dumps and the firewall.

The daemon may be on another machine, so the facts come from it or from a job.
"""

import json
from collections.abc import Mapping
from typing import Any

from sandpool import Result
from sandpool.models.runtime import Runtime
from sandpool_worker.doctor.finding import Finding

CORE_DUMP_PROBE = """\
import contextlib, json, resource

pattern = ""  # gVisor may not have the file, and gives the host no dumps.
with contextlib.suppress(FileNotFoundError):
    pattern = open("/proc/sys/kernel/core_pattern", errors="replace").read().strip()
with contextlib.suppress(OSError, ValueError):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print(json.dumps([pattern, resource.getrlimit(resource.RLIMIT_CORE)[0]]))
"""
"""Prints the host's `core_pattern`, and the job's core limit after it has tried to lower it."""

_USE_CORE_FILES = (
    "On Docker's host, run `sysctl kernel.core_pattern=core`, and keep that in /etc/sysctl.d."
)


def judge_core_dumps(probe: Result) -> Finding:
    """Whether a job's crash can reach the host's crash handler, given `CORE_DUMP_PROBE`'s result.

    The kernel skips a piped handler only when the limit is exactly 1, and never skips a socket.
    """
    check = "core dumps"
    if not probe.ok:
        detail = f"Not checked, since the job ended as {probe.status}. {probe.message}"
        return Finding(check, "warn", detail.strip(), _USE_CORE_FILES)
    pattern, limit = json.loads(probe.stdout)
    if pattern.startswith("@"):
        cause = "is a socket, which ignores the core limit"
    elif pattern.startswith("|") and limit != 1:
        cause = "is a pipe, and a job can change the core limit that guards it"
    else:
        return Finding(check, "ok", "A crash leaves no dump, and starts nothing on the host.")
    detail = (
        f"The host's core_pattern ({pattern}) {cause}. A crash hands the job's memory to a "
        "handler on the host, outside the job's limits."
    )
    return Finding(check, "warn", detail, _USE_CORE_FILES)


def check_firewall(info: Mapping[str, Any], runtimes: Mapping[str, Runtime]) -> list[Finding]:
    """A finding if the daemon's `info` names the nftables backend, which has no DOCKER-USER."""
    if not (info.get("FirewallBackend") or {}).get("Driver", "").startswith("nftables"):
        return []
    detail = "Docker uses nftables here, so it ignores iptables rules in DOCKER-USER."
    networked = ", ".join(name for name, runtime in runtimes.items() if runtime.network)
    if not networked:
        return [
            Finding("firewall", "note", f"{detail} No runtime has a network, so none is needed.")
        ]
    return [
        Finding(
            "firewall",
            "warn",
            f"{detail} They do not keep jobs of {networked} from private addresses.",
            "Load the nftables rules in docs/security.md on Docker's host, unless "
            "`nft list table inet sandpool` shows them there.",
        )
    ]
