"""The OCI engine translates the whole policy, for each OCI runtime."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sandpool.runtimes import load_runtimes
from sandpool_worker.engines.oci.cgroups import UNIFIED, Cgroup
from sandpool_worker.engines.oci.config import Placement, bundle_config, guard_options, rlimits
from sandpool_worker.engines.oci.oci_runtimes import OciRuntime
from sandpool_worker.engines.oci.users import HostUser
from sandpool_worker.sandbox import policy
from sandpool_worker.sandbox.engine import ContainerSpec, Image, WorkerLabels
from sandpool_worker.sandbox.policy import Guard

IMAGE = Image("id", "tag", datetime.now(UTC), ("/declared",), resolves_localhost=True)
SPEC = ContainerSpec(load_runtimes()["python"], IMAGE, 2, WorkerLabels("n", "i", "w"))
CGROUP = Cgroup({UNIFIED: Path("/sys/fs/cgroup/one")})


def place(kind):
    user = HostUser(90000, 70000, [(0, 70000, 1000)], [(0, 70000, 65536)], 9, None)
    program = OciRuntime(kind, Path("/bin", kind), "1")
    return Placement(
        program,
        Path("/root"),
        Path("/dev"),
        ["HOME=/root", "A=b=c"],
        user,
        CGROUP,
        "one",
        "sandpool",
    )


def test_every_guard_is_translated_or_is_given_outside_the_configuration():
    options = guard_options(SPEC, place("runsc"))

    assert set(options) == set(Guard)
    assert {guard for guard in Guard if not options[guard]} == {
        *(Guard.GUEST_KERNEL, Guard.VOLUMES, Guard.CLEANUP)
    }


def test_the_process_has_the_policys_identity_profile_and_variables():
    config = bundle_config(SPEC, place("runc"))

    process, linux = config["process"], config["linux"]
    assert (process["user"]["uid"], process["apparmorProfile"]) == (1000, "sandpool")
    assert {"HOME=/tmp", "A=b=c"} <= set(process["env"])
    assert sorted(each["type"] for each in linux["namespaces"]) == [
        *("cgroup", "ipc", "mount", "network", "pid", "user", "uts")
    ]
    assert linux["seccomp"]["syscalls"] == json.loads(policy.seccomp_profile())["syscalls"]
    assert linux["resources"]["devices"][0] == {"allow": False, "access": "rwm"}


def test_only_scratch_space_and_the_kernels_own_filesystems_are_writable():
    config = bundle_config(SPEC, place("runc"))

    writable = {each["destination"] for each in config["mounts"] if "ro" not in each["options"]}

    assert config["root"] == {"path": "/root", "readonly": True}
    assert writable == {
        "/workspace",
        "/tmp",
        "/dev/shm",
        "/proc",
        "/dev/pts",
        "/dev/mqueue",
    }


def test_runc_inherits_the_resource_limits_that_its_configuration_lacks():
    argv = place("runc").oci_runtime.command(Path("/s"), Path("/b/one"), CGROUP, rlimits(SPEC))

    assert argv[:3] == ["prlimit", "--core=1", f"--nofile={policy.max_open_files(SPEC.runtime)}"]


@pytest.mark.parametrize(
    "stderr", ["no such file\n", 'a warning\ntime="1" level=error msg="no such file"\n']
)
def test_a_runtimes_failure_is_one_plain_sentence(stderr):
    message = place("runc").oci_runtime.failure(stderr)

    assert message == "runc could not start a container: no such file."
