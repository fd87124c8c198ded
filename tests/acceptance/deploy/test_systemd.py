"""The units, as systemd's own checker reads them. No test starts them."""

import re
import shlex
import sys

import pytest

from tests.support.fleet import SANDPOOL
from tests.support.tools import DEPLOY, LONGEST_DRAIN_S, attempt, run, tool

UNITS = ["sandpool-worker.service", "sandpool-api.service"]


def text(unit):
    return (DEPLOY / "systemd" / unit).read_text()


def setting(unit, name):
    return " ".join(re.findall(rf"(?m)^{name}=(.*)$", text(unit)))


@pytest.mark.parametrize("unit", UNITS)
def test_systemd_finds_nothing_to_complain_of(unit, tmp_path):
    # It also checks that the program exists.
    (tmp_path / unit).write_text(text(unit).replace("=/opt/sandpool/", f"={sys.prefix}/"))

    done = attempt(tool("systemd-analyze"), "verify", tmp_path / unit)

    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if unit in line] == []


@pytest.mark.parametrize("unit", UNITS)
def test_a_stop_is_one_signal_and_covers_a_drain(unit):
    assert setting(unit, "KillMode") == "mixed"
    assert int(setting(unit, "TimeoutStopSec")) >= LONGEST_DRAIN_S


@pytest.mark.parametrize("unit", UNITS)
def test_the_command_and_its_flags_exist(unit):
    _, *args = shlex.split(setting(unit, "ExecStart"))

    assert f"sandpool {args[0]}" in run(*SANDPOOL, *args, "--help")


def test_only_the_worker_can_use_docker_and_it_stops_before_docker_does():
    worker, api = UNITS

    assert [setting(unit, "SupplementaryGroups") for unit in UNITS] == ["docker", ""]
    assert len({setting(worker, "User"), setting(api, "User"), "root", ""}) == 4
    assert "docker.service" in setting(worker, "After").split()
