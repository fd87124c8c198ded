"""Programs that go on until the test lets them end, so that no test depends on speed."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from sandpool import Limits
from sandpool_worker.docker_daemon import connect
from tests.support.fleet import containers_of
from tests.support.oci import processes_in, sandbox_cgroups
from tests.support.waiting import until_output

HELD = """
import os, time
print("held")
while not os.path.exists("/tmp/go"):
    time.sleep(0.02)
print("released")
"""


def submit_held(client, *, memory_mb=128, **fields):
    return client.submit(HELD, limits=Limits(timeout_s=170, memory_mb=memory_mb), **fields)


def hold(client, **fields):
    """A job that is running, and goes on until `release`."""
    handle = submit_held(client, **fields)
    until_output(handle, "held")
    return handle


def await_attempt(handle, attempt):
    """Return once this attempt's program is running."""
    for event in handle.events(90):
        if event.attempt == attempt and "held" in event.text:
            return
    raise AssertionError(f"The job ended before attempt {attempt}: {handle.result()!r}")


def release(fleet):
    """Let every held program of this installation end."""
    release_in(fleet.namespace)


def release_in(namespace):
    # Only a container with a program in it has a second process. A warm one must stay untouched.
    for processes in map(processes_in, sandbox_cgroups(namespace)):
        if len(processes) > 1:
            with suppress(OSError):
                _create_as_its_user(Path(f"/proc/{max(processes)}/root/tmp"), "go")
    with connect() as api:
        for container in containers_of(namespace):
            try:
                if len(api.top(container["Id"])["Processes"] or ()) > 1:
                    api.exec_start(api.exec_create(container["Id"], ["touch", "/tmp/go"]), True)
            except OSError:
                continue  # It was starting, or leaving.


def _create_as_its_user(folder, name):
    """Root has no id in a sandbox's user namespace, and so can create no file there."""
    owner, fd = folder.stat(), os.open(folder, os.O_RDONLY)
    try:
        argv = ["touch", f"/proc/self/fd/{fd}/{name}"]
        subprocess.run(argv, user=owner.st_uid, group=owner.st_gid, pass_fds=[fd])
    finally:
        os.close(fd)
