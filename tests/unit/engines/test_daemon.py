"""Which daemon is used, whether it is fit, and what is asked of it."""

import hashlib
import json
import os
from datetime import UTC, datetime
from unittest.mock import MagicMock

import pytest
from docker.errors import APIError

from sandpool import DockerUnavailable
from sandpool.runtimes import load_runtimes
from sandpool_worker.docker_daemon import connect
from sandpool_worker.engines.docker import engine
from sandpool_worker.engines.docker.checks import assess
from sandpool_worker.sandbox.engine import (
    Capabilities,
    ContainerSpec,
    Image,
    Resources,
    WorkerLabels,
)
from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.policy import Guard

INFO = {"OSType": "linux", "NCPU": 4, "MemTotal": 2**33}
INFO |= dict.fromkeys(("MemoryLimit", "PidsLimit", "SwapLimit", "CpuCfsQuota"), True)
INFO |= {"SecurityOptions": ["name=seccomp,profile=builtin"]}


def test_a_fit_daemon_gives_its_own_size():
    host, _ = assess(INFO)

    assert (host.cpus, host.memory_mb, host.warnings) == (4, 8192, [])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"MemoryLimit": False}, "ignore the memory limit"),
        ({"PidsLimit": False}, "ignore the process limit"),
        ({"SecurityOptions": None}, "lacks seccomp"),
        ({"OSType": "windows"}, "Linux containers"),
    ],
)
def test_a_daemon_that_would_drop_a_guard_is_refused(change, words):
    with pytest.raises(DockerUnavailable, match=words):
        assess(INFO | change)


@pytest.mark.parametrize(
    ("flag", "word", "guard"),
    [("SwapLimit", "swap", Guard.NO_SWAP), ("CpuCfsQuota", "cpus", Guard.CPU)],
)
def test_a_lesser_gap_is_a_warning_and_a_missing_guard(flag, word, guard):
    host, missing = assess(INFO | {flag: False})

    [warning] = host.warnings
    assert word in warning
    assert missing == {guard, Guard.APPARMOR}


@pytest.fixture
def api(monkeypatch):
    api = MagicMock()
    api.create_container_from_config.return_value = {"Id": "id"}
    api.containers.return_value = []
    monkeypatch.setattr(engine, "connect", lambda: api)
    return api


def connected(api, *, apparmor):
    offered = ["name=apparmor"] if apparmor else []
    api.info.return_value = INFO | {"SecurityOptions": INFO["SecurityOptions"] + offered}
    return engine.DockerEngine()


def python(**changes):
    return load_runtimes()["python"].model_copy(update=changes)


@pytest.mark.parametrize("oci_runtime", [None, "runc", "crun"])
def test_a_fit_daemon_gives_every_guard_on_the_hosts_kernel(api, oci_runtime):
    capabilities = connected(api, apparmor=True).capabilities(python(oci_runtime=oci_runtime))

    assert capabilities == Capabilities()


def test_the_guards_that_gvisor_lacks_are_declared(api):
    capabilities = connected(api, apparmor=True).capabilities(python(oci_runtime="runsc"))

    assert capabilities.missing_guards == {Guard.SECCOMP, Guard.SUPERVISOR}


def start(api, *, apparmor=False, times=1, **changes):
    """Start containers, and return the AppArmor options that each create request had."""
    labels = WorkerLabels("namespace", "installation", "worker")
    spec = ContainerSpec(
        python(**changes), Image("id", "tag", datetime.now(UTC), (), True), 1, labels
    )
    docker = connected(api, apparmor=apparmor)
    try:
        for _ in range(times):
            docker.start(spec, Resources(2**26, 1, 8))
    finally:
        docker.close(labels)
    configs = [call.args[0] for call in api.create_container_from_config.call_args_list]
    return [
        [o for o in c["HostConfig"]["SecurityOpt"] if o.startswith("apparmor")] for c in configs
    ]


@pytest.mark.parametrize(("offered", "asked"), [(True, ["apparmor=sandpool"]), (False, [])])
def test_our_apparmor_profile_is_asked_for_where_the_daemon_has_apparmor(api, offered, asked):
    assert start(api, apparmor=offered) == [asked]


def test_a_profile_that_is_not_loaded_is_given_up_once_with_a_warning(api, caplog):
    refusal = APIError("", explanation="unable to apply apparmor profile: no such file")
    api.start.side_effect = [refusal, None, None]

    assert start(api, apparmor=True, times=2) == [["apparmor=sandpool"], [], []]
    assert caplog.text.count("deploy/setup.sh apparmor") == 1
    api.remove_container.assert_called_once()


def test_another_failure_does_not_drop_the_profile(api):
    api.start.side_effect = APIError("", explanation="no space left")

    with pytest.raises(EngineError, match="no space left"):
        start(api, apparmor=True)

    api.create_container_from_config.assert_called_once()


def test_a_network_of_our_name_that_lets_containers_meet_is_refused(api):
    api.networks.return_value = [{"Name": "sandpool"}]
    api.inspect_network.return_value = {"Options": {}}

    with pytest.raises(EngineError, match="reach one another"):
        start(api, network=True)


def test_our_network_has_a_fixed_interface_and_the_daemons_mtu(api):
    options = {
        "com.docker.network.driver.mtu": "1400",
        "com.docker.network.bridge.enable_icc": "false",
    }
    api.networks.return_value = []
    api.inspect_network.return_value = {"Options": options}

    start(api, network=True)

    assert api.create_network.call_args.args[2] == options | {
        "com.docker.network.bridge.name": "sandpool0"
    }


@pytest.fixture
def contexts(tmp_path, monkeypatch):
    """Two contexts, of which `desktop` is current. Nothing listens on their sockets."""
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text('{"currentContext": "desktop"}')
    for name in ("desktop", "other"):
        folder = tmp_path / "contexts" / "meta" / hashlib.sha256(name.encode()).hexdigest()
        folder.mkdir(parents=True)
        endpoint = {"Host": f"unix://{tmp_path}/{name}.sock", "SkipTLSVerify": False}
        meta = {"Name": name, "Metadata": {}, "Endpoints": {"docker": endpoint}}
        (folder / "meta.json").write_text(json.dumps(meta))
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "does not answer at .*/desktop.sock"),
        ({"DOCKER_CONTEXT": "other"}, "does not answer at .*/other.sock"),
        ({"DOCKER_HOST": "unix://{}/given.sock"}, "does not answer at .*/given.sock"),
        ({"DOCKER_CONTEXT": "gone"}, "context does not exist"),
    ],
)
def test_the_daemon_is_the_one_that_the_docker_command_would_use(
    contexts, monkeypatch, variables, words
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(contexts))

    with pytest.raises(DockerUnavailable, match=words):
        connect()
