"""The threads that start and remove containers, in a mount namespace of their own.

There the OCI runtime sees:

- a tmpfs for bundles and its own state, which vanishes with the worker however that ends;
- each sandbox's root and /dev, at a path that a user namespace's root can reach;
- the worker's cgroup for sandboxes as the top of /sys/fs/cgroup. So one path names a sandbox's
  cgroup in every layout, the runtime can change nothing above it, and crun sees no hybrid layout,
  which it would refuse.

The rest of the worker, and the host, see none of these mounts.
"""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sandpool_worker.engines.oci import linux
from sandpool_worker.engines.oci.cgroups import MOUNT_POINT, UNIFIED, Cgroup
from sandpool_worker.engines.oci.linux import MS_BIND, MS_NODEV, MS_NOSUID, MS_RDONLY

# Covered, since every host has it and no runtime needs it: a folder of ours would stay behind.
_TOP = Path("/dev/shm")
_FOLDERS = [
    _TOP / name for name in ("roots", "users", "empty", "bundles", "state", "cgroup", "opt")
]
ROOTS, USERS, EMPTY, BUNDLES, STATE, CGROUPS, _PREFIXES = _FOLDERS
_THREADS = 256
"""A ceiling. One is made only when all the others are busy."""

_T = TypeVar("_T")


class Launcher:
    """Runs functions in the namespace. Creating it raises `OSError`."""

    def __init__(self, roots: Path, cgroup: Cgroup, programs: Iterable[Path]) -> None:
        self.aliases = {
            path: _PREFIXES / str(number) / path.relative_to(path.parent.parent)
            for number, path in enumerate(programs)
        }
        """The path at which to run each of these OCI runtimes."""
        with ThreadPoolExecutor(1) as thread:
            self._namespace = thread.submit(_make_namespace, roots, cgroup, self.aliases).result()
        self.cgroup = _as_seen_inside(cgroup)
        """The given cgroup, with its folders inside the namespace."""
        self._threads = ThreadPoolExecutor(_THREADS, "launch", initializer=self._enter)

    def submit(self, work: Callable[[], _T]) -> Future[_T]:
        """Raises `RuntimeError` after `finish`."""
        return self._threads.submit(work)

    def finish(self) -> None:
        """Wait for what was submitted, and take no more."""
        self._threads.shutdown()

    def close(self) -> None:
        self.finish()
        os.close(self._namespace)

    def _enter(self) -> None:
        linux.unshare(linux.CLONE_FS)
        linux.setns(self._namespace, linux.CLONE_NEWNS)
        os.umask(0o022)
        linux.leave_session_keyring()


def _make_namespace(roots: Path, cgroup: Cgroup, aliases: Mapping[Path, Path]) -> int:
    linux.unshare(linux.CLONE_NEWNS)
    os.umask(0o022)
    linux.mount("", Path("/"), linux.MS_REC | linux.MS_SLAVE)  # Nothing below reaches the host.
    roots_fd = os.open(roots, os.O_PATH)
    try:
        linux.mount("tmpfs", _TOP, MS_NOSUID, "tmpfs", "mode=755")
        for folder in _FOLDERS:
            folder.mkdir()
        linux.mount(f"/proc/thread-self/fd/{roots_fd}", ROOTS, MS_BIND)
    finally:
        os.close(roots_fd)
    _replace_cgroups(cgroup)
    _replace_null()
    for program, alias in aliases.items():
        _make_alias(program, alias)
    return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)


def _replace_null() -> None:
    """crun masks a file with its own /dev/null, on which a job could watch the host's programs."""
    null = _TOP / "null"
    os.mknod(null, stat.S_IFCHR, os.stat(os.devnull).st_rdev)
    null.chmod(0o666)
    linux.mount(null, Path(os.devnull), MS_BIND)


def _make_alias(program: Path, alias: Path) -> None:
    """Show an OCI runtime at another path, read-only, with any libraries that lie beside it.

    A runtime that is writable copies itself at each start, so that no container can overwrite it.
    And some distributions give /usr/bin/crun an AppArmor label, which allows everything but which
    crun adds to the sandbox's. Its processes could then no longer signal one another.
    """
    prefix = _PREFIXES / alias.relative_to(_PREFIXES).parts[0]
    prefix.mkdir()
    linux.mount(program.parent.parent, prefix, MS_BIND | linux.MS_REC)
    linux.mount(program, alias, MS_BIND)
    linux.mount("", alias, MS_BIND | linux.MS_REMOUNT | MS_RDONLY)


def _replace_cgroups(cgroup: Cgroup) -> None:
    if cgroup.is_v2:
        linux.mount(cgroup.folders[UNIFIED], CGROUPS, MS_BIND)
    else:
        linux.mount("tmpfs", CGROUPS, MS_NOSUID | MS_NODEV, "tmpfs", "mode=755")
        for controller, folder in cgroup.folders.items():
            name = _hierarchy(folder)
            if not (CGROUPS / name).exists():
                (CGROUPS / name).mkdir()
                linux.mount(folder, CGROUPS / name, MS_BIND)
            if name != controller:
                (CGROUPS / controller).symlink_to(name)
    linux.unmount(MOUNT_POINT)
    linux.mount(CGROUPS, MOUNT_POINT, linux.MS_MOVE)


def _as_seen_inside(cgroup: Cgroup) -> Cgroup:
    if cgroup.is_v2:
        return Cgroup({UNIFIED: MOUNT_POINT})
    return Cgroup({name: MOUNT_POINT / _hierarchy(path) for name, path in cgroup.folders.items()})


def _hierarchy(folder: Path) -> str:
    """Such as `memory`, or `cpu,cpuacct`."""
    return folder.relative_to(MOUNT_POINT).parts[0]
