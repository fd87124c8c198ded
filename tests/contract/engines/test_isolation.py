"""Jobs neither see nor disturb one another."""

from sandpool import Case
from tests.support.jobs import PATIENCE_S, bash, python
from tests.support.waiting import until_output

LEAVE_TRACES = """
import ctypes, os, socket, subprocess, time
libc = ctypes.CDLL(None)
for folder in "/workspace", "/tmp", "/dev/shm": open(f"{folder}/trace", "w")
assert libc.shmget(42, 4096, 0o1600) >= 0
assert libc.mq_open(b"/trace", os.O_CREAT | os.O_RDWR, 0o600, None) >= 0
server = socket.socket(socket.AF_UNIX)
server.bind("\\0trace")
subprocess.Popen(["sleep", "999"], start_new_session=True, pass_fds=[server.fileno()])
print("left")
"""
FIND_TRACES = """
import glob, os
print(*(f for f in ("/workspace", "/tmp", "/dev/shm", "/dev/mqueue") if "trace" in os.listdir(f)))
print(*open("/proc/sysvipc/shm").read().splitlines()[1:])
print(*(line.strip() for line in open("/proc/net/unix") if "trace" in line))
print(*(path for path in glob.glob("/proc/*/comm") if "sleep" in open(path).read()))
"""


def test_nothing_that_a_job_makes_is_visible_beside_it_or_after_it(client):
    leaver = client.submit(python(LEAVE_TRACES + "time.sleep(999)"))
    until_output(leaver, "left", PATIENCE_S)

    beside = client.run(python(FIND_TRACES), timeout=PATIENCE_S)
    leaver.cancel()
    leaver.result(PATIENCE_S)
    after = list(client.map([python(FIND_TRACES)] * 4))

    assert {(each.status, each.stdout.strip()) for each in [beside, *after]} == {("ok", "")}


def test_the_next_case_finds_none_of_what_its_own_case_would(client):
    cases = [Case(code=LEAVE_TRACES + FIND_TRACES), Case()]

    own, following = client.run(python(FIND_TRACES, cases=cases), timeout=PATIENCE_S).cases

    assert all(own.stdout.splitlines()[1:4])
    assert "/comm" in own.stdout
    assert (following.status, following.stdout.strip()) == ("ok", "")


def test_a_job_beside_a_fork_loop_a_memory_hog_and_a_disk_filler_gets_its_result(client):
    first_then_again = 'eval "$1"; echo reached; while :; do eval "$1"; sleep 0.2; done'
    hog = "python3 -c 'b\"x\" * 2**30'"
    filler = "tee a /tmp/a /dev/shm/a < /dev/zero | head -c 9M > /dev/null"
    forks = """
        import os, time
        while True:
            try: os.fork()
            except BlockingIOError: print("reached"); time.sleep(1)
        """
    neighbours = [
        client.submit(python(forks, processes=32)),
        client.submit(bash(first_then_again, args=[hog], memory_mb=64)),
        client.submit(bash(first_then_again, args=[filler], disk_mb=8)),
    ]
    for neighbour in neighbours:
        until_output(neighbour, "reached", PATIENCE_S)

    code = "head -c 50M /dev/zero > /tmp/f; python3 -c 'print(len(b\"x\" * 10**8))' | tee out"
    result = client.run(bash(code), timeout=PATIENCE_S)

    client.cancel(each.id for each in neighbours)
    assert (result.status, result.stdout, result.limits_hit) == ("ok", "100000000\n", [])
    reached = [each.result(PATIENCE_S).limits_hit for each in neighbours]
    assert reached == [["processes"], ["memory"], ["disk"]]
