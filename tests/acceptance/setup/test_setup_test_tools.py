import pytest

from tests.support.machine import DOCKER, Machine

MICROMAMBA = """
for package; do :; done
case $package in seaweedfs) name=weed ;; kubernetes-helm) name=helm ;; *) name=$package ;; esac
mkdir -p .venv/tools/conda-meta .venv/tools/bin
cp "$0" .venv/tools/bin/$name
"""

# It has one package, and finds it only once its lists have been updated.
APT_GET = """
[ "$1" != update ] || exec touch "$STATE/lists"
[ -e "$STATE/lists" ] && [ "$*" = "download -qq {package}" ] && touch {package}_1_all.deb
"""
DPKG_DEB = '[ -e "$2" ] && mkdir -p "$3/usr/bin" && touch "$3/usr/bin/promtool"'


def fetched(machine: Machine) -> list[tuple[str, str]]:
    return [(call.split()[1], call.split()[-1]) for call in machine.calls("micromamba")]


def test_conda_forges_tools_share_one_folder_and_are_fetched_once(machine: Machine) -> None:
    machine.remove("weed", "helm")
    machine.command("micromamba", MICROMAMBA)

    first = machine.setup("test")

    assert fetched(machine) == [("create", "seaweedfs"), ("install", "kubernetes-helm")]
    assert "Installing conda-forge's package seaweedfs in .venv/tools" in first.stderr
    assert f"--prefix {machine.checkout}/.venv/tools " in machine.calls("micromamba")[0]
    assert (machine.setup("test").stderr, fetched(machine)) == ("", [])


def test_a_current_runc_is_fetched_beside_the_hosts_and_does_not_hide_it(machine: Machine) -> None:
    machine.command("runc")
    machine.command("micromamba")

    machine.setup("oci")

    assert fetched(machine) == [("create", "runc")]
    assert f"--prefix {machine.checkout}/.venv/current-runc " in machine.calls("micromamba")[0]


def test_compose_is_fetched_only_where_docker_lacks_it(machine: Machine) -> None:
    machine.command("micromamba", MICROMAMBA)
    machine.setup("test")
    assert fetched(machine) == []

    machine.command("docker", f'[ "$1" != compose ] || exit 1\n{DOCKER}')
    machine.setup("test")

    assert fetched(machine) == [("create", "docker-compose")]


@pytest.mark.parametrize(("version", "fetches"), [("1.29.2", 1), ("2.40.0", 0)])
def test_only_compose_1_on_the_path_counts_as_missing(machine, version, fetches):
    machine.command("micromamba", MICROMAMBA)
    machine.command("docker", f'[ "$1" != compose ] || exit 1\n{DOCKER}')
    machine.command("docker-compose", f"echo {version}")

    machine.setup("test")

    assert fetched(machine) == [("create", "docker-compose")] * fetches


@pytest.mark.parametrize("micromamba", [None, "exit 1"])
def test_a_tool_that_cannot_be_fetched_is_a_warning(
    machine: Machine, micromamba: str | None
) -> None:
    machine.remove("helm")
    if micromamba:
        machine.command("micromamba", micromamba)

    result = machine.setup("test")

    assert result.returncode == 0
    assert "Going on without helm" in result.stderr


def test_the_user_hears_of_the_service_that_comes_with_the_registry(machine: Machine) -> None:
    machine.remove("docker-registry")
    machine.offer("docker-registry", "docker-registry")
    machine.system_file("run/systemd/system/unit")
    machine.command("systemctl")

    assert "systemctl disable --now docker-registry" in machine.setup("test").stderr
    assert machine.installed() == ["docker-registry"]


def offer_promtool(machine: Machine, package: str) -> None:
    machine.remove("promtool")
    machine.command("apt-get", APT_GET.format(package=package))
    machine.command("dpkg-deb", DPKG_DEB)


@pytest.mark.parametrize("package", ["prometheus", "promtool"])
def test_promtool_is_unpacked_once_and_no_service_is_installed(machine, package):
    offer_promtool(machine, package)

    machine.setup("test")

    assert list(machine.checkout.glob(".venv/**/promtool*")) == [
        machine.checkout / ".venv/bin/promtool"
    ]
    assert machine.installed() == []
    assert (machine.setup("test").stderr, machine.calls("apt-get")) == ("", [])


def test_a_promtool_that_apt_lacks_is_a_warning(machine: Machine) -> None:
    offer_promtool(machine, "another")

    result = machine.setup("test")

    assert result.returncode == 0
    assert "Going on without promtool" in result.stderr
