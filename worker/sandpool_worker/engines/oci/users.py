"""Gives each running sandbox a user of its own on the host, so they share no per-user quota.

Inside, every id keeps its number. Outside, it is `first_uid` higher, except that the sandbox's
user becomes one from the next 65,536 ids.

Linux also charges a user namespace's inotify instances, signals and message queues to the user who
created it. Were that root, as when the OCI runtime does it, a job could use up root's quota. So
each namespace is created here by the sandbox's own host user, and the runtime joins it.
"""

import errno
import os
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from sandpool_worker.engines.oci.locks import FileLock, lock
from sandpool_worker.sandbox.policy import UID

IDS = 65536
IdMap = list[tuple[int, int, int]]
"""Ranges, each as its first id inside, its first id on the host, and its length."""

# It keeps root's capabilities, since many hosts let nobody else create a user namespace.
_CREATE = """
import ctypes, os, sys
libc, uid = ctypes.CDLL(None, use_errno=True), int(sys.argv[1])
PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, CLONE_NEWUSER = 28, 4, 0x10000000
libc.prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0)
os.setresgid(uid, uid, uid)
os.setresuid(uid, uid, uid)
print(ctypes.get_errno() if libc.unshare(CLONE_NEWUSER) else 0, flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class HostUser:
    """A host uid that no other sandbox has, and the user namespace that maps to it."""

    uid: int
    root_id: int
    """The host's id for root, and for root's group."""
    uid_map: IdMap
    gid_map: IdMap
    namespace_fd: int
    claim: FileLock

    @property
    def namespace_path(self) -> str:
        """Without the dot, runc would check the maps against those of the worker's own process.

        It takes any path that starts with /proc/PID for /proc/PID/ns/user.
        """
        return f"/proc/./{os.getpid()}/fd/{self.namespace_fd}"


class HostUsers:
    """Lends host users to sandboxes. A lock in `folder` keeps each from the host's other workers.

    A user namespace holds only its id maps, so the next sandbox finds nothing of the last in it.
    """

    def __init__(self, folder: Path, first_uid: int) -> None:
        self._folder = folder
        self._first_uid = first_uid
        self._free: deque[HostUser] = deque()
        folder.mkdir(exist_ok=True)

    def take(self) -> HostUser:
        """Raises `OSError`."""
        try:
            return self._free.popleft()
        except IndexError:
            pass
        for uid in range(self._first_uid + IDS, self._first_uid + 2 * IDS):
            if claim := lock(self._folder / str(uid), create=True):
                return self._create(uid, claim)
        raise OSError(errno.EUSERS, "Every user id for sandboxes is in use")

    def give_back(self, user: HostUser) -> None:
        """Only once no process of its sandbox is left."""
        self._free.append(user)

    def close(self) -> None:
        while self._free:
            user = self._free.pop()
            os.close(user.namespace_fd)
            user.claim.release()

    def _create(self, uid: int, claim: FileLock) -> HostUser:
        first = self._first_uid
        uid_map = [(0, first, UID), (UID, uid, 1), (UID + 1, first + UID + 1, IDS - UID - 1)]
        gid_map = [(0, first, IDS)]
        argv, pipe = [sys.executable, "-I", "-S", "-c", _CREATE, str(uid)], subprocess.PIPE
        with subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        ) as creator:
            assert creator.stdout
            if number := int(creator.stdout.readline() or errno.EPERM):
                raise OSError(number, f"Creating a user namespace: {os.strerror(number)}")
            for name, ranges in (("uid_map", uid_map), ("gid_map", gid_map)):
                text = "".join(f"{inside} {outside} {size}\n" for inside, outside, size in ranges)
                Path(f"/proc/{creator.pid}/{name}").write_text(text)
            namespace_fd = os.open(f"/proc/{creator.pid}/ns/user", os.O_RDONLY)
        return HostUser(uid, first, uid_map, gid_map, namespace_fd, claim)
