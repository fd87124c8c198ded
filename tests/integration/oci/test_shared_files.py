"""Jobs share an image and the host's kinds of devices, but no inode."""

from tests.support.jobs import PATIENCE_S, python
from tests.support.waiting import until_output

PATHS = '["/etc/passwd", "/usr", "/dev/null", "/dev/urandom"]'
LOCK = f"""
import fcntl, os
for path in {PATHS}: fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
"""
WATCH = f"""
import ctypes
libc, IN_OPEN = ctypes.CDLL(None), 0x20
watcher = libc.inotify_init()
assert all(libc.inotify_add_watch(watcher, path.encode(), IN_OPEN) > 0 for path in {PATHS})
print("watching")
print("saw", os.read(watcher, 4096))
"""


def test_a_job_can_neither_lock_a_file_against_another_nor_see_it_opened(fleet, start_worker):
    start_worker()
    client = fleet.client
    watcher = client.submit(python(LOCK + WATCH))
    until_output(watcher, "watching", PATIENCE_S)

    other = client.run(python(LOCK), timeout=PATIENCE_S)

    watcher.cancel()
    assert (other.status, other.stderr) == ("ok", "")
    assert watcher.result(PATIENCE_S).stdout == "watching\n"
