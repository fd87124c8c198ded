"""Reads what the container has used, from the kernel's own counters."""

from __future__ import annotations

import os
import resource
import time

from supervisor import kept

_NEARLY_FULL_BLOCKS = 1

ThreadTimes = dict[str, tuple[float, float]]
"""From a thread's folder in /proc to its seconds on a processor, and waiting for one."""


class Meters:
    """The container's cgroup, in the v1 or the v2 layout. gVisor shows neither."""

    def __init__(self, root: str = "/sys/fs/cgroup") -> None:
        self._root = root
        self._unified = os.path.exists(f"{root}/cgroup.controllers")

    def program_cpu_s(self) -> float:
        """CPU time so far of every process but this one, those that nobody waited for included."""
        if self._unified:
            total, per_second = self._number("cpu.stat", "usage_usec"), 1e6
        else:
            total, per_second = self._number("cpuacct/cpuacct.usage"), 1e9
        if not total:
            return _cpu_s_by_process()
        return total / per_second - time.process_time()

    def memory_kills(self) -> int:
        """How many processes any OOM killer has killed: this cgroup's, a parent's or the host's."""
        name = "memory.events" if self._unified else "memory/memory.oom_control"
        return self._number(name, "oom_kill")

    def memory_limit_hits(self) -> int:
        """How often this cgroup has run into its own memory limit."""
        if self._unified:
            return self._number("memory.events", "oom")
        return self._number("memory/memory.failcnt") + self._number("memory/memory.memsw.failcnt")

    def hides_memory_limit_hits(self) -> bool:
        """Whether the limit has been reached without being counted, as some v1 kernels do."""
        if self._unified or self.memory_limit_hits():
            return False
        limit = self._number("memory/memory.limit_in_bytes")
        return self._number("memory/memory.memsw.max_usage_in_bytes") >= limit

    def refused_forks(self) -> int:
        """How often a new process or thread was refused."""
        return self._number("pids.events" if self._unified else "pids/pids.events", "max")

    def major_faults(self) -> int:
        """How often a page had to be read from disk."""
        return self._number("memory.stat" if self._unified else "memory/memory.stat", "pgmajfault")

    def memory_is_full(self, room_bytes: int) -> bool:
        """Whether less than this is left for the file cache, and so for the program's own code."""
        limit = self._number("memory.max" if self._unified else "memory/memory.limit_in_bytes")
        most = limit - room_bytes
        return limit > 0 and self._used_bytes() > most and self.held_bytes() > most

    def held_bytes(self) -> int:
        """The memory in use that the kernel cannot take back, as it can its file cache."""
        used, stat = self._used_bytes(), "memory.stat" if self._unified else "memory/memory.stat"
        return max(0, used - self._number(stat, "active_file", "inactive_file"))

    def _used_bytes(self) -> int:
        return self._number("memory.current" if self._unified else "memory/memory.usage_in_bytes")

    def _number(self, name: str, *keys: str) -> int:
        """A file's only number, or the sum of those after `keys`. Zero where there is none."""
        try:
            words = kept.text(f"{self._root}/{name}").split()
            return sum(int(words[at]) for at in [words.index(k.encode()) + 1 for k in keys] or [0])
        except (OSError, ValueError, IndexError):
            return 0


def disk_is_full() -> bool:
    """Whether a writable mount is out of blocks or of inodes. tmpfs keeps no count of refusals."""
    for mount in kept.WRITABLE_MOUNTS:
        try:
            room = os.statvfs(kept.descriptor(mount))
        except OSError:
            continue
        if (room.f_blocks and room.f_bavail <= _NEARLY_FULL_BLOCKS) or (
            room.f_files and not room.f_favail
        ):
            return True
    return False


def another_wants_to_run() -> bool:
    """Whether any other process waits for a processor or a disk, or has one."""
    return any(fields[:1] in ([b"R"], [b"D"]) for fields in _other_processes())


def thread_times() -> ThreadTimes:
    """The scheduler's figures for the threads of every other process. gVisor keeps none."""
    found = {}
    for pid in _other_pids():
        try:
            for thread in os.listdir(f"/proc/{pid}/task"):
                folder = f"/proc/{pid}/task/{thread}"
                ran_ns, delay_ns, _ = _read(f"{folder}/schedstat").split()
                found[folder] = int(ran_ns) / 1e9, int(delay_ns) / 1e9
        except (OSError, ValueError):
            continue  # It has just ended.
    return found


def any_thread_is_runnable(threads: ThreadTimes) -> bool:
    """Whether one of these has a processor, or waits for one."""
    return any(_stat(folder)[:1] == [b"R"] for folder in threads)


def _cpu_s_by_process() -> float:
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    ticks = sum(int(field) for fields in _other_processes() for field in fields[11:15])
    return reaped.ru_utime + reaped.ru_stime + ticks / os.sysconf("SC_CLK_TCK")


def _other_processes() -> list[list[bytes]]:
    return [_stat(f"/proc/{pid}") for pid in _other_pids()]


def _other_pids() -> list[str]:
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid()]


def _stat(folder: str) -> list[bytes]:
    """The fields of a task's `stat` that follow its name. None of them if it has ended."""
    try:
        return _read(f"{folder}/stat").rpartition(b")")[2].split()
    except OSError:
        return []


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(4096)
