"""What a worker on the OCI engine does to its host, and leaves there."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from sandpool_worker.engines.oci.cgroups import own_cgroup
from tests.support.jobs import MIB, PATIENCE_S, bash, python
from tests.support.oci import processes_in, sandbox_cgroups, worker_cgroups
from tests.support.programs import await_attempt, hold, release
from tests.support.waiting import eventually, until_output

USE_UP_QUOTAS = """
import ctypes, os, resource, time
libc = ctypes.CDLL(None)
instances = [libc.inotify_init() for _ in range(900)]
queues = [libc.mq_open(b"/%d" % n, os.O_CREAT | os.O_RDWR, 0o600, None) for n in range(50)]
print(instances[0] >= 0, queues[0] >= 0, queues[-1] >= 0, end=".")
"""


def supervisor_of(fleet, worker=None):
    """The process id, on the host, of the first process of the only sandbox."""
    (cgroup,) = sandbox_cgroups(fleet.namespace, worker and worker.name)
    return next(pid for pid in processes_in(cgroup) if status_of(pid)["NSpid"][-1] == "1")


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def is_running(pid):
    try:
        return status_of(pid)["State"][0] != "Z"
    except OSError:
        return False


def our_mounts(pid="self"):
    """Those of the launcher, in the mount namespace of a process's main thread."""
    lines = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
    return [line for line in lines if "/dev/shm/roots" in line or "/sandpool.test-" in line]


def test_limits_are_in_a_cgroup_below_the_workers_own(fleet, start_worker):
    worker = start_worker(warm=0)
    handle = fleet.client.submit(bash("echo up; sleep 999", memory_mb=64, cpus=0.5, processes=7))
    until_output(handle, "up")

    (name,) = (path.name for path in sandbox_cgroups(fleet.namespace))
    cgroup = own_cgroup().child(f"sandpool.{fleet.namespace}.{worker.name}").child(name)

    def value(*names):
        paths = (folder / name for folder in cgroup.folders.values() for name in names)
        return int(next(filter(Path.exists, paths)).read_text().split()[0])

    assert 64 * MIB < value("memory.max", "memory.limit_in_bytes") < 96 * MIB
    assert (value("cpu.max", "cpu.cfs_quota_us"), value("pids.max")) == (50_000, 8)
    assert all("sleep 999" in processes_in(each).values() for each in cgroup.folders.values())
    assert our_mounts() == our_mounts(worker.process.pid) == []
    if not cgroup.is_v2:
        assert "a *:*" not in (cgroup.folders["devices"] / "devices.list").read_text()


def test_nothing_of_a_killed_worker_remains_once_another_has_started(fleet, start_worker):
    killed = start_worker(warm=0)
    handle = hold(fleet.client)
    (cgroup,) = sandbox_cgroups(fleet.namespace)
    processes = processes_in(cgroup)
    os.kill(supervisor_of(fleet), signal.SIGSTOP)  # So that it cannot end with its channel.

    killed.kill()
    start_worker(warm=0)

    eventually(lambda: not worker_cgroups(fleet.namespace, killed.name))
    assert len(processes) == 2
    assert not any(map(is_running, processes))
    assert not list(fleet.settings.oci_dir.glob(f"*/*{killed.name}*"))
    assert our_mounts() == []
    await_attempt(handle, 2)


def test_a_sandbox_ends_with_its_killed_worker_even_if_no_other_starts(fleet, start_worker):
    worker = start_worker(warm=0)
    hold(fleet.client)
    processes = processes_in(*sandbox_cgroups(fleet.namespace))

    worker.kill()

    eventually(lambda: not any(map(is_running, processes)))


def test_many_jobs_leave_no_cgroup_bundle_descriptor_or_zombie(fleet, start_worker):
    worker = start_worker(warm=0, slots=1)
    proc = Path(f"/proc/{worker.process.pid}")

    def sockets_after(jobs):
        assert all(result.ok for result in fleet.client.map(["pass"] * jobs))
        eventually(lambda: not sandbox_cgroups(fleet.namespace))
        eventually(lambda: not list(proc.glob("task/*/root/dev/shm/[bs]*/*-python")))
        return len(list((proc / "fd").iterdir()))

    assert sockets_after(5) + 20 > sockets_after(40)
    assert list(proc.glob("task/*/root/dev/shm/bundles"))
    assert [path for path in proc.glob("task/*/children") if path.read_text()] == []
    worker.stop()
    assert worker_cgroups(fleet.namespace) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["KILL", "TERM"])
def test_a_job_whose_processes_the_host_ends_is_tried_again(fleet, start_worker, number):
    start_worker(warm=0)
    handle = hold(fleet.client)
    supervisor = supervisor_of(fleet)

    for pid in [supervisor, *processes_in(*sandbox_cgroups(fleet.namespace)).keys() - {supervisor}]:
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    await_attempt(handle, 2)
    release(fleet)
    assert handle.result(PATIENCE_S).stdout == "held\nreleased\n"


def test_the_sandboxes_of_two_workers_are_different_users_on_the_host(fleet, start_worker):
    workers = [start_worker(warm=0, slots=1) for _ in range(2)]
    for _ in workers:
        hold(fleet.client)

    uids = {int(status_of(supervisor_of(fleet, worker))["Uid"][0]) for worker in workers}

    assert len(uids) == 2
    assert min(uids) >= fleet.settings.oci_first_uid


def test_a_job_that_uses_up_its_users_quotas_takes_none_of_anothers(fleet, start_worker):
    start_worker(warm=0)
    first = fleet.client.submit(python(USE_UP_QUOTAS + "time.sleep(999)", open_files=1000))
    until_output(first, ".")

    second = fleet.client.run(python(USE_UP_QUOTAS, open_files=1000), timeout=PATIENCE_S)

    assert second.stdout == "True True False."
