"""What a job sees of itself is the same under both engines, or stricter under the OCI engine."""

import ctypes
import errno
import json
import signal
from contextlib import closing
from pathlib import Path

import pytest

from sandpool import Job
from sandpool_worker.sandbox import policy
from tests.support.fleet import Fleet
from tests.support.jobs import PATIENCE_S

CODE = Path(__file__).with_name("self_portrait.py").read_text()
FUTURE_CALL = 900
SAME = (
    *("status", "environment", "names", "devices", "files", "owners", "limits", "sizes"),
    *("ignored signals", "apparmor", "cgroup", "refused calls"),
)


def calls_never_allowed():
    """By number. x86-64 has none from 337 to 423, and seccomp never sees 335 and 336."""
    number_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
    groups = json.loads(policy.seccomp_profile())["syscalls"]
    allowing = [group for group in groups if group["action"] == "SCMP_ACT_ALLOW"]
    allowed = {number_of(name.encode()) for group in allowing for name in group["names"]}
    return sorted({*range(335), *range(424, 500), FUTURE_CALL} - allowed)


@pytest.fixture(scope="module")
def portraits(base_images, on_oci, tmp_path_factory):
    job, found = Job(code=CODE, args=list(map(str, calls_never_allowed()))), []
    for settings in ({"engine": "docker"}, on_oci):
        with closing(Fleet(tmp_path_factory.mktemp("portrait"))) as fleet:
            before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # As under nohup.
            try:
                fleet.start_worker(warm=0, **settings)
            finally:
                signal.signal(signal.SIGHUP, before)
            result = fleet.client.run(job, timeout=PATIENCE_S)
            assert result.ok, result.stderr
            found.append(json.loads(result.stdout))
    return found


@pytest.mark.parametrize("aspect", SAME)
def test_it_is_the_same(portraits, aspect):
    docker, oci = portraits

    assert oci[aspect] == docker[aspect]


def test_an_old_call_is_forbidden_and_a_newer_one_is_missing(portraits):
    answers = portraits[1]["refused calls"]

    assert set(answers.values()) == {errno.EPERM, errno.ENOSYS}
    assert answers[str(FUTURE_CALL)] == errno.ENOSYS


def test_whatever_docker_hides_is_hidden(portraits):
    docker, oci = portraits

    assert "/proc/keys" in docker["hidden"]
    assert set(docker["hidden"]) <= set(oci["hidden"])


def test_each_of_dockers_mounts_is_at_least_as_restricted(portraits):
    docker, oci = (portrait["mounts"] for portrait in portraits)
    # A masked file is /dev/null. The OCI engine shows fewer controllers, and mounts no names.
    compared = docker.keys() - portraits[0]["hidden"]
    absent = compared - oci.keys()

    assert [path for path in absent if not path.startswith(("/sys/fs/cgroup/", "/etc/"))] == []
    assert [path for path in compared - absent if set(docker[path]) - set(oci[path])] == []
