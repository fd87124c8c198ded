"""What Compose makes of the files, without starting anything."""

import re

import pytest

from sandpool.http.config import OpenAISettings
from sandpool.settings import Settings
from tests.support.manual import code_blocks
from tests.support.tools import LONGEST_DRAIN_S

DIND = ("-f", "compose.yaml", "-f", "compose.dind.yaml")


def seconds(duration):
    units = {"h": 3600, "m": 60, "s": 1}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)(\w)", duration))


def host_paths(services):
    return {
        name: volume["source"]
        for name, service in services.items()
        for volume in service.get("volumes", ())
        if volume["type"] == "bind"
    }


@pytest.mark.parametrize(
    "name", ["REDIS_PASSWORD", "SANDPOOL_API_KEYS", "SANDPOOL_FLOWER_PASSWORD"]
)
def test_no_secret_has_a_default(project, name):
    project.set(**{name: ""})

    done = project.attempt("config")

    assert done.returncode != 0
    assert name in done.stderr
    assert "deploy/setup.sh compose" in done.stderr


def test_only_the_api_and_flower_are_published_and_only_on_loopback(project):
    project.set(API_ADDRESS="", FLOWER_ADDRESS="")

    services = project.services(*DIND)

    ports = {name: port for name, each in services.items() for port in each.get("ports", ())}
    assert {name: port["host_ip"] for name, port in ports.items()} == {
        "api": "127.0.0.1",
        "flower": "127.0.0.1",
    }
    assert list(services["redis"]["networks"]) == ["queue"]


def test_each_service_is_confined_and_gets_only_what_it_uses(project):
    services = project.services()

    def knowing(secret):
        return {name for name, each in services.items() if project.secrets[secret] in str(each)}

    assert all(each["read_only"] and each["cap_drop"] == ["ALL"] for each in services.values())
    assert host_paths(services) == dict.fromkeys(["images", "worker"], "/var/run/docker.sock")
    assert knowing("SANDPOOL_API_KEYS") == {"api"}
    assert knowing("SANDPOOL_FLOWER_PASSWORD") == {"flower"}
    names = {name for each in services.values() for name in each["environment"]}
    ours = {name[9:].lower() for name in names if name.startswith("SANDPOOL_")}
    assert ours <= {*Settings.model_fields, *(f"openai_{n}" for n in OpenAISettings.model_fields)}


def test_a_stop_covers_a_drain(project):
    services = project.services()

    for name in ("api", "worker"):
        assert seconds(services[name]["stop_grace_period"]) >= LONGEST_DRAIN_S


def test_with_its_own_daemon_nothing_of_the_hosts_is_mounted(project):
    services = project.services(*DIND)

    assert host_paths(services) == {}
    assert [name for name, each in services.items() if each.get("privileged")] == ["docker"]
    [host] = [flag for flag in services["docker"]["command"] if flag.startswith("--host")]
    assert host.startswith("--host=unix://")
    for name in ("images", "worker"):
        assert host == f"--host={services[name]['environment']['DOCKER_HOST']}"
        assert services[name]["depends_on"]["docker"]["condition"] == "service_healthy"


def test_the_manuals_override_gives_builder_and_workers_the_same_runtimes(project):
    [override] = code_blocks("docs/how-to/deploy.md", "yaml")
    project.env_file.with_name("compose.override.yaml").write_text(override)

    services = project.services()

    for name in ("images", "worker"):
        targets = [volume["target"] for volume in services[name]["volumes"]]
        assert services[name]["environment"]["SANDPOOL_RUNTIMES"] in targets
