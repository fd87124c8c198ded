"""The second container of a Kubernetes pod, which connects the supervisor to the worker.

Kubernetes copies a container's own standard streams to the node's log, but not those of an exec.
So the worker execs `relay.py connect` here, which hands its streams to pod_entry.py. No job's code
runs in this container, and none can signal it.

    relay.py wait       process 1, until the connection has ended
    relay.py prepare    before the sandbox's container starts
    relay.py connect    the worker's exec. It reports on stderr, with one JSON object a line
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import sys
import time

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))

from supervisor import payloads
from supervisor.cgroup import Cgroup

ADDRESS = "\0sandpool-relay"
"""An abstract socket, which only this pod's network namespace has."""
_VOLUMES = "/mnt"
_FOLDER_MODES = {"workspace": 0o755, "tmp": 0o1777, "shm": 0o1777}
_CONNECT_WITHIN_S = 60
_REPORT_EVERY_S = 0.5
_WORTH_REPORTING_S = 0.02


def wait() -> None:
    _signal.signal(_signal.SIGTERM, lambda *_: os._exit(0))
    while True:
        _signal.pause()


def prepare() -> None:
    """Make what the sandbox mounts by `subPath`. An emptyDir itself would belong to root."""
    for volume, mode in _FOLDER_MODES.items():
        os.mkdir(folder := f"{_VOLUMES}/{volume}/own")
        os.chmod(folder, mode)
    with open("/etc/passwd", "rb") as old, open(f"{_VOLUMES}/etc/passwd", "wb") as new:
        new.write(old.read().replace(b"sandbox:x:1000:", b"sandbox:x:%d:" % os.getuid()))


def connect() -> None:
    try:
        link = _reach_sandbox()
        send_descriptors(link, [0, 1])
        (cgroup_folder,) = receive_descriptors(link, 1)
        follow(link.fileno(), Cgroup(f"/proc/self/fd/{cgroup_folder}"))
    finally:
        os.kill(1, _signal.SIGTERM)  # The pod then ends, and its node can reuse what it reserved.


def follow(link: int, cgroup: Cgroup) -> None:
    """Report the supervisor's stderr, which is `link`, and its container's CPU time and end."""
    reported_s = 0.0
    while True:
        if select.select([link], [], [], _REPORT_EVERY_S)[0]:
            if not (data := os.read(link, 4096)):
                break
            _report(stderr=data.decode(errors="replace"))
        if (cpu_s := cgroup.cpu_s()) > reported_s + _WORTH_REPORTING_S:
            _report(cpu_s=(reported_s := cpu_s))
    # The cgroup is about to be removed, after which both counts read as zero.
    hits, kills = cgroup.memory_limit_hits(), cgroup.memory_kills()
    _report(ended=True, killed_by_host=kills > 0 and not hits, killed_at_limit=min(kills, hits) > 0)


def send_descriptors(link: _socket.socket, descriptors: list[int]) -> None:
    packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in descriptors)
    link.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def receive_descriptors(link: _socket.socket, count: int) -> list[int]:
    ((_, _, packed),) = link.recvmsg(1, _socket.CMSG_SPACE(4 * count))[1]
    return [int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, 4 * count, 4)]


def _reach_sandbox() -> _socket.socket:
    deadline = time.monotonic() + _CONNECT_WITHIN_S
    link = _socket.socket(_socket.AF_UNIX)
    while link.connect_ex(ADDRESS):
        if time.monotonic() > deadline:
            sys.exit("The sandbox's container never began to listen")
        time.sleep(0.01)
    return link


def _report(**fields: object) -> None:
    os.write(2, payloads.dump(fields) + b"\n")


if __name__ == "__main__":
    {"wait": wait, "prepare": prepare, "connect": connect}[sys.argv[1]]()
