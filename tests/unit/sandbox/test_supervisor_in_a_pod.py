"""The supervisor's parts for Kubernetes, on cgroup v2, which the test cluster does not have."""

import importlib
import json
import os
import sys

import pytest

from sandpool.assets import asset

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They use Linux's own calls.")
MIB = 2**20


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(asset("sandbox_image"))
    yield
    module("fd_cache").close_all()


def module(name):
    return importlib.import_module(f"supervisor.{name}")


def write(root, **files):
    for name, text in files.items():
        (root / name.replace("_", ".")).write_text(str(text))


@pytest.fixture
def cgroup(tmp_path):
    write(tmp_path, cgroup_controllers="", pids_current=1, pids_peak=6, pids_events="max 0")
    return module("cgroup").Cgroup(str(tmp_path))


def test_the_balloon_takes_memory_that_is_not_reported_as_held(cgroup, tmp_path):
    write(tmp_path, memory_current=60 * MIB, memory_max=64 * MIB, memory_oom_group=1)
    balloon = module("fd_cache").memory_file("balloon")

    sizes = []
    for size_mb in (9, 0, 45):
        cgroup.set_balloon(size_mb * MIB)
        sizes.append(os.fstat(balloon).st_blocks * 512 / MIB)

    assert sizes == pytest.approx([9, 0, 45], rel=0.05)
    assert (cgroup.held_bytes(), cgroup.memory_is_full(8 * MIB)) == (15 * MIB, True)
    assert cgroup.kills_as_group()


@pytest.mark.parametrize(
    ("processes", "seen", "named"),
    [
        (10, {"pids_peak": 11}, True),
        (10, {"pids_peak": 10}, False),
        (4, {"pids_current": 5}, True),
        (4, {}, False),  # The peak is from the container's start.
        (1, {"pids_current": 2}, False),
    ],
)
def test_the_process_limit_is_named_if_it_was_reached(cgroup, tmp_path, processes, seen, named):
    monitor = module("cgroup").UserLimitMonitor(cgroup, processes)

    write(tmp_path, **seen)
    monitor.out_of_memory()
    write(tmp_path, pids_current=1)
    monitor.main_process_ended()

    assert monitor.counts()["refused_forks"] == named


@pytest.mark.parametrize(
    ("events", "by_host"), [("oom 1\noom_kill 2", False), ("oom 0\noom_kill 2", True), ("", False)]
)
def test_the_relay_says_whose_limit_ended_the_container(cgroup, tmp_path, capfd, events, by_host):
    write(tmp_path, memory_events=events, cpu_stat="usage_usec 2500000")
    link, supervisors_end = os.pipe()
    os.write(supervisors_end, b"Traceback\n")
    os.close(supervisors_end)

    module("relay").follow(link, cgroup)

    os.close(link)
    assert list(map(json.loads, capfd.readouterr().err.splitlines())) == [
        {"stderr": "Traceback\n"},
        {"cpu_s": 2.5},
        {"ended": True, "killed_by_host": by_host, "killed_at_limit": bool(events) and not by_host},
    ]


def test_a_mount_through_which_a_job_could_write_to_the_node_is_found(tmp_path):
    log = tmp_path / "log"
    log.touch()
    usual = "o / o ro 0 0\nt /workspace t rw 0 0\nt /dev t rw 0 0\nd /hidden/log e rw 0 0\n"
    find = module("pod_entry").writable_host_path

    assert find(f"{usual}d {tmp_path} ext4 ro,relatime 0 0") is None
    assert find(f"{usual}d {tmp_path} ext4 rw,relatime 0 0") == str(tmp_path)
    assert find(f"{usual}d {log} ext4 rw 0 0") == str(log)


def test_a_folder_of_roots_counts_only_if_something_in_it_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    (file := tmp_path / "below/file").touch()
    writable, mounts = set(), f"d {tmp_path} tmpfs rw 0 0"
    find = module("pod_entry").writable_host_path
    monkeypatch.setattr(os, "getuid", lambda: 12345)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK or path in writable)

    assert find(mounts) is None
    writable.add(str(file))
    assert find(mounts) == str(tmp_path)
