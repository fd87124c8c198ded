"""The worker's unit with the OCI engine's drop-in, installed as the manual says."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from sandpool import Client, Limits
from tests.support.programs import await_attempt, hold
from tests.support.tools import DEPLOY, attempt, run
from tests.support.waiting import eventually

UNIT = "sandpool-worker.service"
CGROUP = Path("/sys/fs/cgroup/system.slice", UNIT)
REDIS_URL, BLOBS = "redis://127.0.0.1:6379/0", "/srv/sandpool/blobs"


def main_pid():
    return run("systemctl", "show", "--value", "--property=MainPID", UNIT).strip()


def journal():
    return run("journalctl", "--unit", UNIT)


@pytest.fixture(scope="module")
def client():
    units = Path("/etc/systemd/system")
    Path("/opt/sandpool").symlink_to(sys.prefix)
    run("groupadd", "--system", "sandpool")
    run("install", "-d", "-m2770", "-gsandpool", BLOBS)
    run("install", "-D", "-m600", "/dev/null", "/etc/sandpool/env")
    Path("/etc/sandpool/env").write_text(
        f"SANDPOOL_REDIS_URL={REDIS_URL}\nSANDPOOL_BLOB_URL={BLOBS}\n"
    )
    shutil.copy(DEPLOY / "systemd" / UNIT, units)
    run("install", "-D", "-m644", DEPLOY / "systemd/oci.conf", units / f"{UNIT}.d/oci.conf")
    run("systemctl", "daemon-reload")
    run("systemctl", "start", "redis-server", UNIT)
    eventually(lambda: re.search(" is ready|Main process exited", journal()), 150)
    assert " is ready" in journal(), journal()
    with Client(REDIS_URL, blob_url=BLOBS) as client:
        yield client
    run("systemctl", "stop", UNIT)
    assert not CGROUP.exists()


def test_a_job_runs_below_the_unit_under_only_our_own_filter_and_profile(client):
    code = (
        "cat /proc/self/attr/current; grep filters /proc/self/status; head -c 99999 /dev/zero > f"
    )

    result = client.run(code, runtime="bash", timeout=150)

    assert result.stdout.split() == ["sandpool", "(enforce)", "Seccomp_filters:", "1"]
    assert result.files["f"].read() == bytes(99999)
    assert list(CGROUP.glob("sandpool.sandpool.*"))


def test_the_unit_outlasts_a_jobs_oom_kill_and_a_reload_of_systemd(client):
    before = main_pid()
    run("systemctl", "daemon-reload")

    result = client.run("b'x' * 2**29", limits=Limits(memory_mb=64), timeout=150)

    assert (result.status, client.run("print(1)", timeout=150).stdout) == ("memory_limit", "1\n")
    assert main_pid() == before


def test_after_a_kill_it_starts_again_without_docker_and_reruns_the_job(client):
    handle = hold(client)
    (old,) = CGROUP.glob("sandpool.sandpool.*")
    run("systemctl", "mask", "--runtime", "--now", "docker.socket", "docker.service")

    run("systemctl", "kill", "--signal=KILL", "--kill-whom=main", UNIT)

    await_attempt(handle, 2)
    eventually(lambda: not old.exists())
    handle.cancel()
    assert attempt("docker", "info").returncode != 0
