"""The OCI engine's reading of each cgroup layout, on files that stand in for the kernel's."""

from pathlib import Path

import pytest

from sandpool import EngineUnavailable
from sandpool_worker.engines.oci import checks
from sandpool_worker.engines.oci.cgroups import UNIFIED, Cgroup, own_cgroup
from sandpool_worker.engines.oci.leftovers import CgroupRecord, remove_leftovers
from sandpool_worker.sandbox.engine import Resources
from sandpool_worker.sandbox.policy import Guard

TOP = Path("/sys/fs/cgroup")
V1 = ("cpu,cpuacct", "memory", "pids", "devices", "freezer")
V1_GROUPS = "".join(f"1:{name}:/{name[0]}\n" for name in V1)
V1_FOLDERS = {
    **dict.fromkeys(("cpu", "cpuacct"), TOP / "cpu,cpuacct/c"),
    **{name: TOP / name / name[0] for name in ("memory", "pids", "devices")},
}


def mount(point, kind, options="rw", root="/"):
    return f"30 20 0:26 {root} {point} rw,nosuid shared:9 - {kind} {kind} {options}\n"


V1_MOUNTS = "".join(mount(TOP / name, "cgroup", f"rw,{name}") for name in V1)
HOSTS = {
    "v1": (V1_GROUPS, V1_MOUNTS, V1_FOLDERS),
    "hybrid": (V1_GROUPS + "0::/u\n", V1_MOUNTS + mount(TOP / "unified", "cgroup2"), V1_FOLDERS),
    "v2": ("0::/a/b.service\n", mount(TOP, "cgroup2"), {UNIFIED: TOP / "a/b.service"}),
    "v2, beside an earlier worker": (
        "0::/a/sandpool-processes\n",
        mount(TOP, "cgroup2"),
        {UNIFIED: TOP / "a"},
    ),
    "in a container that is shown its own part": (
        "1:memory:/docker/abc\n",
        mount(TOP / "memory", "cgroup", "rw,memory", root="/docker/abc"),
        {"memory": TOP / "memory"},
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "folders"), HOSTS.values(), ids=HOSTS)
def test_the_workers_own_cgroup_is_found(tmp_path, groups, mounts, folders):
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(mount("/", "ext4") + mounts)

    assert own_cgroup(tmp_path).folders == folders


def v2(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return Cgroup({UNIFIED: folder})


def test_v2_limits_are_written_and_its_counters_read(tmp_path):
    limits = {"memory.max": "1000", "memory.swap.max": "0", "pids.max": "8"}
    limits["cpu.max"] = "50000 100000"
    counters = {"cpu.stat": "usage_usec 2500000\n", "memory.events": "oom 5\noom_kill 2\n"}
    cgroup = v2(tmp_path, dict.fromkeys(limits, "") | counters)

    cgroup.set_limits(Resources(1000, 0.5, 8), swap=True, cpu=True)

    assert {name: (tmp_path / name).read_text() for name in limits} == limits
    assert (cgroup.cpu_s(), cgroup.memory_kills()) == (2.5, 2)


def test_a_missing_memory_or_process_controller_is_refused(tmp_path):
    with pytest.raises(EngineUnavailable, match=r"lacks the controllers memory; .*Delegate=yes"):
        checks.check_controllers(v2(tmp_path, {"cgroup.controllers": "cpu pids"}))


@pytest.fixture
def apparmor(tmp_path, monkeypatch):
    """Call it with the profiles that are loaded, or None for a host without AppArmor."""

    def pretend(profiles):
        for name, text in (("ENABLED", "N" if profiles is None else "Y"), ("PROFILES", profiles)):
            (path := tmp_path / name).write_text(text or "")
            monkeypatch.setattr(checks, f"_APPARMOR_{name}", path)
        monkeypatch.setattr(checks.shutil, "which", lambda name, path: name)

    monkeypatch.setattr(checks, "_undelegated_unit", lambda: None)
    monkeypatch.setattr(checks, "_SELINUX_ENFORCE", tmp_path / "absent")
    return pretend


WHOLE = {"cgroup.controllers": "cpu memory pids", "cpu.max": "max 100000", "memory.swap.max": ""}


def test_a_guard_that_the_kernel_lacks_is_declared_with_a_warning(tmp_path, apparmor):
    apparmor(None)

    found = checks.assess(v2(tmp_path, {"cgroup.controllers": "memory pids"}))

    assert found.missing_guards == {Guard.NO_SWAP, Guard.CPU, Guard.APPARMOR}
    assert len(found.host.warnings) == 2


def test_the_worker_counts_only_what_its_service_may_use(tmp_path, apparmor):
    apparmor(None)
    v2(tmp_path, {"memory.max": str(300 * 2**20), "cpu.max": "50000 100000", "pids.max": "900"})
    own = {"memory.max": "max", "cpu.max": "max 100000", "pids.max": "max"}

    host = checks.assess(v2(tmp_path / "ours", WHOLE | own)).host

    (warning,) = host.warnings
    assert (host.memory_mb, host.cpus) == (300, 1)
    assert "allows 900 processes in all" in warning


def test_a_unit_that_systemd_has_not_delegated_gets_a_warning(tmp_path, apparmor, monkeypatch):
    apparmor(None)
    monkeypatch.setattr(checks, "_undelegated_unit", lambda: "backend.service")

    (warning,) = checks.assess(v2(tmp_path, WHOLE)).host.warnings

    assert "backend.service, and may stop it when a job runs out of memory" in warning


@pytest.mark.parametrize(
    ("loaded", "used", "warnings"),
    [
        ("docker-default (enforce)\nsandpool (enforce)\n", "sandpool", 0),
        ("docker-default (enforce)\n", "docker-default", 1),
    ],
)
def test_our_apparmor_profile_is_used_or_else_dockers(tmp_path, apparmor, loaded, used, warnings):
    apparmor(loaded)

    found = checks.assess(v2(tmp_path, WHOLE))

    assert (found.apparmor_profile, len(found.host.warnings)) == (used, warnings)
    assert not found.missing_guards


def test_a_host_with_apparmor_never_runs_a_sandbox_unconfined(tmp_path, apparmor):
    apparmor("other (enforce)\n")

    with pytest.raises(EngineUnavailable, match="apparmor_parser -r"):
        checks.assess(v2(tmp_path, WHOLE))


def test_only_a_dead_workers_cgroup_is_removed(tmp_path):
    cgroups = {name: v2(tmp_path / name, {}) for name in ("sandpool.live", "sandpool.dead")}
    live, dead = (CgroupRecord(tmp_path / "workers", *each) for each in cgroups.items())
    dead.close(removed=False)
    (tmp_path / "workers/sandpool.died-early").touch()

    remove_leftovers(tmp_path / "workers")

    assert [cgroup.exists() for cgroup in cgroups.values()] == [True, False]
    assert [path.name for path in (tmp_path / "workers").iterdir()] == ["sandpool.live"]
    live.close(removed=True)
