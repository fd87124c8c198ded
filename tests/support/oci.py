"""What the host shows of the OCI engine's sandboxes: their cgroups, and the processes in them."""

from contextlib import suppress
from pathlib import Path

from sandpool_worker.engines.oci.cgroups import own_cgroup


def worker_cgroups(namespace: str, worker: str | None = None) -> list[Path]:
    """In every hierarchy. The workers are our children, so their cgroups lie below ours."""
    if not Path("/proc/self/cgroup").exists():
        return []
    pattern = f"sandpool.{namespace}.{worker or '*'}"
    return [path for top in set(own_cgroup().folders.values()) for path in top.glob(pattern)]


def sandbox_cgroups(namespace: str, worker: str | None = None) -> list[Path]:
    """One folder for each sandbox."""
    found = {}
    for parent in worker_cgroups(namespace, worker):
        with suppress(OSError):  # It is leaving.
            found |= {(parent.name, path.name): path for path in parent.iterdir() if path.is_dir()}
    return list(found.values())


def processes_in(cgroup: Path) -> dict[int, str]:
    """The command of each, by its process id."""
    found = {}
    with suppress(OSError):
        for pid in (cgroup / "cgroup.procs").read_text().split():
            with suppress(OSError):
                found[int(pid)] = (
                    Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
                )
    return found
