import json
from datetime import timedelta

import pytest

from sandpool import Result
from sandpool_worker.doctor import probes
from sandpool_worker.doctor.checks import judge
from sandpool_worker.doctor.services import describe_image
from tests.support.waiting import free_port

EVERY_PROOF = (*probes.LIMITS, *probes.GUARDS, probes.NO_NETWORK, probes.SINGLE_USE)


def test_the_doctor_proves_each_limit_and_guard_on_a_healthy_host(fleet):
    fleet.redis.client.config_set("maxmemory-policy", "allkeys-lru")

    done = fleet.command("doctor", "--json")

    findings = json.loads(done.stdout)
    verdicts = {(finding["check"], finding["verdict"]) for finding in findings}
    assert done.returncode == 0, done.stdout
    assert {(proof.name, "ok") for proof in EVERY_PROOF} <= verdicts
    assert {(name, "ok") for name in ("Docker", "Redis", "blob store", "image python")} <= verdicts
    (eviction,) = [f for f in findings if (f["check"], f["verdict"]) == ("Redis", "warn")]
    assert "noeviction" in eviction["fix"]


def test_each_failure_is_a_row_with_its_fix(bare_fleet, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("COLUMNS", "250")

    done = bare_fleet.command("doctor", redis_url=f"redis://:hush@127.0.0.1:{free_port()}")

    assert done.returncode == 1
    assert "Docker does not answer" in done.stdout
    assert "Fix: Install and start it" in done.stdout
    assert "Fix: Start it, or correct SANDPOOL_REDIS_URL." in done.stdout
    assert "hush" not in done.stdout
    assert "Traceback" not in done.stderr


def test_a_blob_store_that_is_not_the_fleets_fails(bare_fleet, monkeypatch, tmp_path):
    bare_fleet.client.submit("pass", files={"big": bytes(100_000)})
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    done = bare_fleet.command("doctor", "--json", blob_url=tmp_path / "elsewhere")

    (store,) = [each for each in json.loads(done.stdout) if each["check"] == "blob store"]
    assert store["verdict"] == "fail"
    assert "SANDPOOL_BLOB_URL" in store["fix"]


@pytest.mark.parametrize("proof", EVERY_PROOF, ids=lambda proof: proof.name)
def test_a_job_that_nothing_held_back_fails_its_proof(proof):
    unhindered = Result(status="ok", exit_code=0, stdout="False\n", wall_s=1.5, cpu_s=1.5)

    finding = judge(proof, unhindered)

    assert finding.verdict == "fail"
    assert finding.fix


@pytest.mark.parametrize(
    ("age", "verdict", "fix"),
    [
        (None, "note", "Run `sandpool build c` to use it."),
        (timedelta(days=30), "ok", ""),
        (timedelta(days=31), "warn", "Run `sandpool build --refresh c`."),
    ],
)
def test_an_old_image_draws_a_warning(age, verdict, fix):
    finding = describe_image("c", age)

    assert (finding.verdict, finding.fix) == (verdict, fix)
