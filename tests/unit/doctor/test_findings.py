"""How the doctor turns what it has seen into findings."""

import json
from datetime import timedelta

import pytest

from sandpool import Result
from sandpool.runtimes import load_runtimes
from sandpool_worker.doctor import probes
from sandpool_worker.doctor.checks import describe_image, judge_probe
from sandpool_worker.doctor.probes import judge_core_dumps
from sandpool_worker.engines.docker.checks import check_firewall
from sandpool_worker.engines.docker.engine import DockerEngine

EVERY_PROBE = (*probes.LIMITS, *probes.GUARDS, probes.NO_NETWORK, probes.SINGLE_USE)
PIPE = "|/usr/lib/systemd/systemd-coredump %P"


@pytest.mark.parametrize(
    ("pattern", "limit", "verdict"),
    [
        ("core", 1, "ok"),
        ("/var/crash/%e", 0, "ok"),
        ("", 0, "ok"),
        (PIPE, 1, "ok"),
        (PIPE, 0, "warn"),
        ("@/run/coredump.socket", 1, "warn"),
        ("@@/run/coredump.socket", 1, "warn"),
    ],
)
def test_a_crash_handler_that_a_job_can_reach_draws_a_warning(pattern, limit, verdict):
    finding = judge_core_dumps(Result(status="ok", stdout=json.dumps([pattern, limit])), "Docker")

    assert finding.verdict == verdict
    assert ("kernel.core_pattern=core" in finding.fix) == (verdict == "warn")


def test_a_probe_that_did_not_finish_is_not_taken_for_safety():
    assert judge_core_dumps(Result(status="timeout"), "Docker").verdict == "warn"


@pytest.mark.parametrize(
    ("driver", "network", "verdicts"),
    [
        (None, True, []),
        ("iptables", True, []),
        ("iptables+firewalld", True, []),
        ("nftables", False, ["note"]),
        ("nftables", True, ["warn"]),
        ("nftables+firewalld", True, ["warn"]),
    ],
)
def test_the_nftables_backend_draws_a_warning_if_a_runtime_has_a_network(driver, network, verdicts):
    info = {"FirewallBackend": {"Driver": driver}} if driver else {}
    runtime = load_runtimes()["python"].model_copy(update={"network": network})

    findings = list(check_firewall(info, {"online": runtime}))

    assert [finding.verdict for finding in findings] == verdicts
    assert all("DOCKER-USER" in finding.detail for finding in findings)


@pytest.mark.parametrize("probe", EVERY_PROBE, ids=lambda probe: probe.name)
def test_a_job_that_nothing_held_back_fails_its_probe(probe):
    unhindered = Result(status="ok", exit_code=0, stdout="False\n", wall_s=1.5, cpu_s=1.5)

    finding = judge_probe(DockerEngine, probe, unhindered)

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
