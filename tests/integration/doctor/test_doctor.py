"""`sandpool doctor`, run as a user would."""

import json

from sandpool_worker.doctor import probes
from tests.support.waiting import free_port

EVERY_PROBE = (*probes.LIMITS, *probes.GUARDS, probes.NO_NETWORK, probes.SINGLE_USE)


def test_the_doctor_proves_each_limit_and_guard_on_a_healthy_host(fleet):
    fleet.redis.client.config_set("maxmemory-policy", "allkeys-lru")

    done = fleet.command("doctor", "--json")

    findings = json.loads(done.stdout)
    verdicts = {(finding["check"], finding["verdict"]) for finding in findings}
    assert done.returncode == 0, done.stdout
    assert {(probe.name, "ok") for probe in EVERY_PROBE} <= verdicts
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


def test_the_probe_reads_the_pattern_and_cannot_lower_its_limit(client):
    pattern, limit = json.loads(client.run(probes.CORE_DUMP_CODE).stdout)

    assert pattern == client.run("cat /proc/sys/kernel/core_pattern", runtime="bash").stdout.strip()
    assert limit == 1
