"""Makes, limits, reads and removes cgroups, in the v1, hybrid and v2 layouts.

    the worker's own cgroup
        sandpool.NAMESPACE.WORKER
            one for each sandbox

So a limit on the worker's service also bounds its sandboxes. A hybrid host is treated as v1.
"""

import errno
import math
import os
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandpool_worker.sandbox.engine import Resources

MOUNT_POINT = Path("/sys/fs/cgroup")
UNIFIED = ""
"""Stands for every controller in v2, which has one hierarchy."""
LIMITING = ("cpu", "memory", "pids")
# A JVM ignores its container's limits unless it also finds cpuset.
_V1_CONTROLLERS = (*LIMITING, "cpuacct", "cpuset", "devices")
_LEAF = "sandpool-processes"
_CPU_PERIOD_US = 100_000
_REMOVAL_TIMEOUT_S = 5


class Ceiling(NamedTuple):
    """What a cgroup and its children can use together. Each is infinite if nothing limits it."""

    memory_bytes: float
    cpus: float
    processes: float


class Cgroup:
    """One cgroup, as its folder in the hierarchy of each controller. Methods raise `OSError`."""

    def __init__(self, folders: Mapping[str, Path]) -> None:
        self.folders = dict(folders)
        self.is_v2 = UNIFIED in folders
        self._size: Resources | None = None

    def child(self, name: str) -> "Cgroup":
        return Cgroup({controller: path / name for controller, path in self.folders.items()})

    def children(self) -> set[str]:
        return {name for folder in self._distinct() for name in _subfolders(folder)}

    def exists(self) -> bool:
        return any(folder.exists() for folder in self._distinct())

    def controllers(self) -> set[str]:
        if self.is_v2:
            return set(_read(self._file("", "cgroup.controllers")).split())
        return set(self.folders)

    def has(self, controller: str, name: str) -> bool:
        return controller in self.controllers() and os.path.exists(self._file(controller, name))

    def ceiling(self) -> Ceiling:
        """The lowest limits of it and its ancestors."""
        memory = self._upwards("memory", "memory.max" if self.is_v2 else "memory.limit_in_bytes")
        if self.is_v2:
            cpu = self._upwards("cpu", "cpu.max")
        else:
            cpu = self._upwards("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        return Ceiling(
            memory_bytes=min((limit for (limit,) in memory), default=math.inf),
            cpus=min((quota / period for quota, period in cpu if quota > 0), default=math.inf),
            processes=min((n for (n,) in self._upwards("pids", "pids.max")), default=math.inf),
        )

    def create(self) -> None:
        for folder in self._distinct():
            os.mkdir(folder)

    def create_as_parent(self) -> None:
        """Create it so that its children can have limits."""
        if self.is_v2:
            _enable_controllers(self.folders[UNIFIED].parent)
        self.create()
        if self.is_v2:
            _enable_controllers(self.folders[UNIFIED])
        elif cpuset := self.folders.get("cpuset"):  # A new one has no processor and no memory.
            for name in ("cpuset.cpus", "cpuset.mems"):
                _write(cpuset / name, _read(cpuset.parent / name))
            _write(cpuset / "cgroup.clone_children", 1)

    def set_limits(self, size: Resources, *, swap: bool, cpu: bool) -> None:
        """`swap` and `cpu` say whether this kernel can limit them."""
        old = self._size
        if not old or old.memory_bytes != size.memory_bytes:
            for name, value in self._memory_files(size, old, swap).items():
                _write(self._file("memory", name), value)
        if not old or old.processes != size.processes:
            _write(self._file("pids", "pids.max"), size.processes)
        if cpu and (not old or old.cpus != size.cpus):
            self._set_cpu(round(size.cpus * _CPU_PERIOD_US))
        self._size = size

    def cpu_s(self) -> float:
        if self.is_v2:
            return _counter(self._file("", "cpu.stat"), "usage_usec") / 1e6
        return int(_read(self._file("cpuacct", "cpuacct.usage"))) / 1e9

    def memory_kills(self) -> int:
        name = "memory.events" if self.is_v2 else "memory.oom_control"
        return _counter(self._file("memory", name), "oom_kill")

    def remove(self) -> None:
        """Kill its processes, and remove it with its children. It need not exist."""
        deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
        for folder in self._distinct():
            while not _try_to_remove(folder):
                if time.monotonic() > deadline:
                    raise OSError(errno.EBUSY, "Its processes do not end", str(folder))
                time.sleep(0.005)

    def _memory_files(self, size: Resources, old: Resources | None, swap: bool) -> dict[str, int]:
        """What to write, in order."""
        if self.is_v2:
            return {"memory.max": size.memory_bytes} | ({"memory.swap.max": 0} if swap else {})
        # The limit on memory and swap together may never be below that on memory.
        names = ["memory.limit_in_bytes", *["memory.memsw.limit_in_bytes"] * swap]
        grows = old and size.memory_bytes > old.memory_bytes
        return dict.fromkeys(reversed(names) if grows else names, size.memory_bytes)

    def _set_cpu(self, quota_us: int) -> None:
        if self.is_v2:
            _write(self._file("cpu", "cpu.max"), f"{quota_us} {_CPU_PERIOD_US}")
            return
        try:
            _write(self._file("cpu", "cpu.cfs_quota_us"), quota_us)
        except OSError as error:
            # v1 refuses more than an ancestor has. That smaller quota then applies.
            above = Cgroup({"cpu": self.folders["cpu"].parent}).ceiling()
            if error.errno != errno.EINVAL or above.cpus * _CPU_PERIOD_US >= quota_us:
                raise
            _write(self._file("cpu", "cpu.cfs_quota_us"), -1)

    def _upwards(self, controller: str, *names: str) -> Iterator[list[int]]:
        """The numbers in these files, for it and each ancestor that has them."""
        if self.is_v2 or controller in self.folders:
            for folder in Path(self._file(controller, "any")).parents:
                with suppress(FileNotFoundError, ValueError):  # Such as "max".
                    yield [int(word) for name in names for word in _read(folder / name).split()]

    def _file(self, controller: str, name: str) -> str:
        return f"{self.folders[UNIFIED if self.is_v2 else controller]}/{name}"

    def _distinct(self) -> Iterable[Path]:
        """Controllers can share a hierarchy, as cpu and cpuacct usually do."""
        return dict.fromkeys(self.folders.values())


def own_cgroup(proc: Path = Path("/proc/self")) -> Cgroup:
    """This process's cgroup, in the hierarchies that are mounted."""
    paths: dict[str, Path] = {}
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    folders = {}
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        root, point, kind, options = mount[3], Path(mount[4]), filesystem[0], filesystem[-1]
        if kind == "cgroup2" and point == MOUNT_POINT:
            here = [UNIFIED]
        elif kind == "cgroup" and point.parent == MOUNT_POINT:
            here = [each for each in options.split(",") if each in _V1_CONTROLLERS]
        else:
            continue
        for controller in here:
            if paths[controller].is_relative_to(root):
                folders[controller] = point / paths[controller].relative_to(root)
    if unified := folders.get(UNIFIED):
        return Cgroup({UNIFIED: unified.parent if unified.name == _LEAF else unified})
    return Cgroup(folders)


def _enable_controllers(folder: Path) -> None:
    """v2 gives controllers only to the children of a cgroup with no process, so make it so."""
    available = _read(folder / "cgroup.controllers").split()
    enabled = _read(folder / "cgroup.subtree_control").split()
    wanted = " ".join(f"+{name}" for name in LIMITING if name in available and name not in enabled)
    deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
    while wanted:
        try:
            _write(folder / "cgroup.subtree_control", wanted)
            return
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        (folder / _LEAF).mkdir(exist_ok=True)
        for pid in _processes(folder):
            with suppress(ProcessLookupError):
                _write(folder / _LEAF / "cgroup.procs", pid)


def _try_to_remove(folder: Path) -> bool:
    try:
        os.rmdir(folder)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        for pid in _processes(folder):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for name in _subfolders(folder):
            _try_to_remove(folder / name)
        return False
    return True


def _processes(folder: Path) -> list[int]:
    """v2 lists a process outside our process namespace as 0, which to `kill` means our group."""
    try:
        return [pid for pid in map(int, _read(folder / "cgroup.procs").split()) if pid]
    except OSError:
        return []


def _subfolders(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in os.scandir(folder) if entry.is_dir()]
    except FileNotFoundError:
        return []


def _counter(path: str, key: str) -> int:
    words = _read(path).split()
    return int(words[words.index(key) + 1])


def _read(path: Path | str) -> str:
    with open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.readall())


def _write(path: Path | str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(fd)
