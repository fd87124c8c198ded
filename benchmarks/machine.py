"""What Linux says of the machine and its processes."""

import os
import platform
from pathlib import Path

from sandpool_worker.docker_daemon import connect

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def busy_s() -> float:
    """CPU time of the whole machine since it started."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / _TICKS_PER_S


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / _TICKS_PER_S


def memory_mb(pid: int, *, peak: bool = False) -> float:
    """Resident memory: now, or at its highest since `forget_peak`."""
    words = Path(f"/proc/{pid}/status").read_text().split()
    return int(words[words.index("VmHWM:" if peak else "VmRSS:") + 1]) / 1024


def forget_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def describe() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    with connect() as api:
        docker = api.info()
    return (
        f"{docker['NCPU']} cores ({next(names, platform.machine())}), "
        f"{docker['MemTotal'] / 2**30:.0f} GiB, Linux {platform.release().partition('-')[0]}, "
        f"Docker {docker['ServerVersion']} with cgroup v{docker.get('CgroupVersion', 1)}, "
        f"Python {platform.python_version()}"
    )
