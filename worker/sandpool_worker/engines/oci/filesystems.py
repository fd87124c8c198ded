"""Gives each host user its own view of an image, and its own /dev.

Locks and inotify watches belong to an inode. If sandboxes were shown the same root, or the host's
devices, one could lock a file against another, or see which files and devices others open.

A host user serves one sandbox at a time, and both views are read-only, so they are kept for the
user's next sandbox.
"""

import os
import stat
import weakref
from pathlib import Path

from sandpool_worker.engines.oci import linux
from sandpool_worker.engines.oci.launcher import EMPTY, ROOTS, USERS
from sandpool_worker.engines.oci.roots import Root
from sandpool_worker.engines.oci.users import HostUser
from sandpool_worker.sandbox.policy import DEVICES

_MOUNT_POINTS = ("pts", "shm", "mqueue")
_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    **{name: f"/proc/self/fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))},
}


class Filesystem:
    """One host user's `rootfs` and `dev`. Use it only in the launcher's namespace."""

    def __init__(self, user: HostUser) -> None:
        folder = USERS / str(user.uid)
        self.rootfs, self.dev = folder / "rootfs", folder / "dev"
        self._shown: weakref.ref[Root] | None = None  # Weak, so that an unused root can go.
        self.rootfs.mkdir(parents=True, exist_ok=True)
        _make_dev(self.dev, user.root_id)

    def show(self, root: Root) -> None:
        """Mount this image at `rootfs`, unless it is there."""
        if self._shown and self._shown() is root:
            return
        if self._shown:
            linux.unmount(self.rootfs)
            self._shown = None
        layers = f"lowerdir={ROOTS / root.name}/rootfs:{EMPTY}"  # An overlay needs two.
        linux.mount("overlay", self.rootfs, linux.MS_RDONLY, "overlay", layers)
        self._shown = weakref.ref(root)


def _make_dev(dev: Path, root_id: int) -> None:
    dev.mkdir()
    for name in _MOUNT_POINTS:
        (dev / name).mkdir()
    (dev / "shm").chmod(0o1777)  # runc gives a tmpfs the mode of the folder that it covers.
    for name, target in _LINKS.items():
        (dev / name).symlink_to(target)
    for name, (major, minor) in DEVICES.items():
        if name not in (*_MOUNT_POINTS, *_LINKS):
            os.mknod(dev / name, stat.S_IFCHR, os.makedev(major, minor or 0))
            (dev / name).chmod(0o666)
    for path in (dev, *dev.iterdir()):
        os.lchown(path, root_id, root_id)
