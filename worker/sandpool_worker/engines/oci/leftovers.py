"""Finds and removes what a killed worker has left, which is cgroups and any process in them.

Each worker lists its cgroup's folders in a file that it keeps locked. Its mounts and bundles need
no record, since they go with its mount namespace.
"""

import json
import logging
from pathlib import Path

from sandpool_worker.engines.oci.cgroups import Cgroup
from sandpool_worker.engines.oci.locks import await_lock, lock

logger = logging.getLogger(__name__)

PREFIX = "sandpool."
"""Of the name of each worker's cgroup and record."""


class CgroupRecord:
    """Says that a cgroup belongs to a live worker. Make it before the cgroup."""

    def __init__(self, folder: Path, name: str, cgroup: Cgroup) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / name
        self._lock = await_lock(self._path)
        folders = {controller: str(path) for controller, path in cgroup.folders.items()}
        self._lock.file.write(json.dumps({"format": 1, "folders": folders}).encode())

    def close(self, *, removed: bool) -> None:
        """If the cgroup could not be removed, the record stays for another worker to find."""
        if removed:
            self._path.unlink(missing_ok=True)
        self._lock.release()


def remove_leftovers(folder: Path) -> int:
    """Remove the cgroups of this host's dead workers. Returns how many sandboxes they had."""
    count = 0
    for path in folder.glob(f"{PREFIX}*"):
        if not (held := lock(path)):
            continue
        with held:
            try:
                cgroup = _recorded_cgroup(path.name, held.file.readall())
                sandboxes = len(cgroup.children())
                cgroup.remove()
                path.unlink()
                count += sandboxes
            except OSError as error:
                logger.warning("Cannot yet remove what a dead worker has left: %s", error)
    return count


def _recorded_cgroup(name: str, record: bytes) -> Cgroup:
    try:
        folders = json.loads(record)["folders"]
    except ValueError:  # Its worker died before writing it, and so before making the cgroup.
        folders = {}
    return Cgroup({key: Path(path) for key, path in folders.items() if Path(path).name == name})
