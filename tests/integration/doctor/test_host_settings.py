import json

import pytest

from sandpool import Result
from sandpool.runtimes import load_runtimes
from sandpool_worker.doctor.host_settings import CORE_DUMP_PROBE, check_firewall, judge_core_dumps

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
    finding = judge_core_dumps(Result(status="ok", stdout=json.dumps([pattern, limit])))

    assert finding.verdict == verdict
    assert ("kernel.core_pattern=core" in finding.fix) == (verdict == "warn")


def test_a_probe_that_did_not_finish_is_not_taken_for_safety():
    assert judge_core_dumps(Result(status="timeout")).verdict == "warn"


def test_the_probe_reads_the_pattern_and_cannot_lower_its_limit(client):
    pattern, limit = json.loads(client.run(CORE_DUMP_PROBE).stdout)

    assert pattern == client.run("cat /proc/sys/kernel/core_pattern", runtime="bash").stdout.strip()
    assert limit == 1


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

    findings = check_firewall(info, {"online": runtime})

    assert [finding.verdict for finding in findings] == verdicts
    assert all("DOCKER-USER" in finding.detail for finding in findings)
