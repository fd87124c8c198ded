"""An OOM kill below the program's own limit is our fault, and never its `memory_limit`."""

import os
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest

from sandpool import Limits
from sandpool.runtimes import load_runtimes
from sandpool_worker.engines.docker import config as docker_config
from sandpool_worker.engines.docker.engine import DockerEngine
from sandpool_worker.sandbox.engine import WorkerLabels
from sandpool_worker.sandbox.interface import EngineError, LazyBytes, Observer, SessionCall, Step
from sandpool_worker.sandbox.provider import PooledProvider
from tests.support.waiting import missing

CGROUPS = Path("/sys/fs/cgroup")
TAKES_300_MB = "x = b'x' * 300 * 2**20"


@pytest.fixture(scope="module")
def small_host(docker_api):
    """The name of a cgroup of 150 MB."""
    if os.geteuid() or docker_api.info()["CgroupDriver"] != "cgroupfs":
        missing("A parent cgroup of the tests' own needs root, and Docker's cgroupfs driver.")
    name = f"sandpool-test-{uuid.uuid4().hex[:8]}"
    unified = (CGROUPS / "cgroup.controllers").exists()
    folder = CGROUPS / name if unified else CGROUPS / "memory" / name
    folder.mkdir()
    (folder / ("memory.max" if unified else "memory.limit_in_bytes")).write_text("150M")
    yield name
    for each in (CGROUPS / name, *CGROUPS.glob(f"*/{name}")):
        with suppress(FileNotFoundError):
            each.rmdir()


@pytest.fixture
def sandbox(base_images, small_host, monkeypatch):
    usual = docker_config.container_config

    def in_the_small_host(*args, **options):
        config = usual(*args, **options)
        config["HostConfig"]["CgroupParent"] = f"/{small_host}"
        return config

    monkeypatch.setattr(docker_config, "container_config", in_the_small_host)
    runtimes = load_runtimes()
    labels = WorkerLabels(small_host, small_host, small_host)
    with closing(PooledProvider(DockerEngine(), labels, runtimes, warm=0)) as provider:
        provider.available_runtimes()
        with closing(provider.open(runtimes["python"], Limits(), 0)) as sandbox:
            yield sandbox


@pytest.mark.parametrize(
    "argv",
    [["python3", "-c", TAKES_300_MB], ["bash", "-c", f'python3 -c "{TAKES_300_MB}"; echo wrong']],
    ids=["the program", "a child that it outlives"],
)
def test_a_process_that_the_host_kills_makes_the_attempt_fail(sandbox, argv):
    with pytest.raises(EngineError, match=r"host (ran|may be) out of memory"):
        sandbox.run(Step(argv, Limits(memory_mb=512)), Observer())


def test_an_earlier_step_at_its_own_limit_does_not_take_the_blame(sandbox):
    argv = ["python3", "-c", TAKES_300_MB]

    assert (
        sandbox.run(Step(argv, Limits(memory_mb=32)), Observer()).exit_info.status == "memory_limit"
    )
    with pytest.raises(EngineError, match=r"host (ran|may be) out of memory"):
        sandbox.run(Step(argv, Limits(memory_mb=512)), Observer())


def test_a_sessions_call_fails_and_the_session_goes_on(sandbox):
    def call(code):
        stdin = LazyBytes.of(code.encode() + b"\0")
        step = Step(
            [], Limits(), stdin=stdin, fork=True, collect=True, call=SessionCall("python", 0)
        )
        return sandbox.run(step, Observer())

    exit_info = call(TAKES_300_MB).exit_info

    assert (exit_info.status, exit_info.limits_hit, exit_info.state_lost) == ("failed", [], True)
    assert "host ran out of memory" in exit_info.message
    assert call("6 * 7").stdout == b"42\n"
