"""The OCI engine as its operator meets it: in `doctor`, `worker` and `run`."""

import json
import os

import pytest

from sandpool_worker.doctor import probes
from tests.support.fleet import SANDPOOL, variables
from tests.support.tools import attempt


def test_the_doctor_proves_the_engine_in_use(fleet, oci_runtime):
    done = fleet.command("doctor", "--json", "--engine", "oci", oci_runtime=oci_runtime)

    findings = json.loads(done.stdout)
    every_probe = (*probes.LIMITS, *probes.GUARDS, probes.NO_NETWORK, probes.SINGLE_USE)
    assert done.returncode == 0, done.stdout
    assert {p.name for p in every_probe} <= {f["check"] for f in findings if f["verdict"] == "ok"}
    assert (findings[0]["check"], findings[0]["verdict"]) == ("OCI engine", "ok")
    assert findings[0]["detail"].startswith(os.path.basename(oci_runtime))


@pytest.mark.parametrize("is_installed", [True, False])
def test_the_doctor_says_when_a_docker_host_could_use_it(fleet, oci_runtime, is_installed):
    named = oci_runtime if is_installed else "absent"

    done = fleet.command("doctor", "--json", "--engine", "docker", oci_runtime=named)

    offers = [each for each in json.loads(done.stdout) if each["check"] == "OCI engine"]
    assert done.returncode == 0, done.stdout
    assert [each["verdict"] for each in offers] == ["note"] * is_installed
    assert ("then set SANDPOOL_ENGINE=oci" in done.stdout) == is_installed


def test_the_doctors_jobs_run_on_the_engine_that_its_flag_names(fleet, on_oci):
    assert fleet.start_worker(**on_oci) and fleet.client.run("").ok  # noqa: PT018
    env = fleet.env(oci_runtime=on_oci["oci_runtime"], engine="docker")
    env["DOCKER_HOST"] = f"unix://{fleet.folder}/none.sock"

    done = attempt(*SANDPOOL, "doctor", "--json", "--engine", "oci", env=env)

    verdicts = {finding["check"]: finding["verdict"] for finding in json.loads(done.stdout)}
    assert (done.returncode, verdicts["Docker"], verdicts["memory"]) == (0, "warn", "ok")


@pytest.mark.parametrize(
    ("wrapper", "settings", "remedy"),
    [
        (["unshare", "--user"], {}, "needs root, to make cgroups and mounts; run this as root"),
        (["setpriv", "--bounding-set=-sys_admin"], {}, "run it on the host, with root's capab"),
        ([], {"oci_runtime": "absent"}, "install it, or correct SANDPOOL_OCI_RUNTIME"),
        ([], {"oci_runtime": "bash"}, "is not crun, runc or runsc"),
        ([], {"oci_dir": "/proc/oci"}, "set SANDPOOL_OCI_DIR to a folder that root can write to"),
    ],
    ids=["not-root", "no-capability", "no-runtime", "another-program", "no-folder"],
)
def test_a_worker_that_cannot_use_the_engine_stops_with_the_remedy(
    bare_fleet, on_oci, wrapper, settings, remedy
):
    env = bare_fleet.env(**on_oci | settings)

    done = attempt(*wrapper, *SANDPOOL, "worker", env=env, timeout=120)

    assert done.returncode == 1
    assert remedy in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr


def test_a_folder_with_other_files_is_left_as_it_is(bare_fleet, on_oci, tmp_path):
    tmp_path.chmod(0o755)

    done = bare_fleet.command("worker", oci_dir=tmp_path, **on_oci)

    assert "set SANDPOOL_OCI_DIR to a new folder" in " ".join(done.stderr.split())
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_an_embedded_stack_obeys_the_setting(base_images, on_oci):
    code = "wc -l < /proc/self/uid_map"
    env = os.environ | variables(**on_oci)

    done = attempt(*SANDPOOL, "run", "-r", "bash", "-c", code, env=env, input="")

    assert done.stdout == "3\n", done.stderr
