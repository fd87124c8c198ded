import pytest

from tests.support.machine import Machine

START = 'touch "$STATE/daemon"'
NO_BRIDGE = "Error initializing network controller: Iptables not found"
NO_STORAGE = "error initializing graphdriver: driver not supported"


def needs(option: str, reason: str) -> str:
    """Lines for a stand-in dockerd that stops unless it is given the option."""
    stop = f'echo "failed to start daemon: {reason}" >&2; exit 1'
    return f'case "$*" in *{option}*) ;; *) {stop} ;; esac\n'


@pytest.fixture
def stopped(machine: Machine) -> Machine:
    (machine.state / "daemon").unlink()
    machine.command("dockerd", START)
    return machine


def test_systemd_starts_the_daemon_where_it_runs(stopped: Machine) -> None:
    stopped.system_file("run/systemd/system/unit")
    stopped.command("systemctl", START)

    assert stopped.setup("demo").returncode == 0
    assert stopped.calls("systemctl") == ["systemctl start docker"]
    assert stopped.calls("dockerd") == []


def test_a_failed_unit_is_stopped_before_dockerd_is_run_directly(stopped: Machine) -> None:
    stopped.system_file("run/systemd/system/unit")
    stopped.command("systemctl", '[ "$1" = stop ]')

    assert stopped.setup("demo").returncode == 0

    calls = stopped.calls("")
    assert calls.index("systemctl stop docker.service docker.socket") < calls.index("dockerd ")


def test_the_init_script_is_used_where_systemd_is_only_installed(stopped: Machine) -> None:
    stopped.system_file("etc/init.d/docker")
    stopped.command("systemctl")
    stopped.command("service", START)

    assert stopped.setup("demo").returncode == 0
    assert stopped.calls("systemctl") == stopped.calls("dockerd") == []


def test_a_service_that_dies_after_starting_is_not_waited_for(stopped: Machine) -> None:
    stopped.system_file("etc/init.d/docker")
    stopped.command("service", '[ "$2" = start ]')

    assert stopped.setup("demo").returncode == 0
    assert stopped.calls("dockerd")


def test_a_daemon_that_is_still_starting_gets_no_rival(stopped: Machine) -> None:
    stopped.system_file("etc/init.d/docker")
    stopped.command("service")

    result = stopped.setup("demo", DOCKER_START_TIMEOUT_S="0")

    assert result.returncode == 1
    assert "still starting" in result.stderr
    assert stopped.calls("dockerd") == []


def test_an_ordinary_user_finds_dockerd_in_sbin_and_runs_it_with_sudo(stopped: Machine) -> None:
    stopped.become_user(sudo=True)
    stopped.remove("dockerd")
    stopped.command("dockerd", START, stopped.root / "usr/sbin")

    assert stopped.setup("demo").returncode == 0
    assert stopped.calls("dockerd") == ["dockerd "]
    assert stopped.calls("sudo sh")


def test_a_daemon_that_cannot_make_its_bridge_runs_without(stopped: Machine) -> None:
    warning = "echo 'warning: graphdriver overlay2 is not supported'\n"
    stopped.command("dockerd", warning + needs("--bridge=none", NO_BRIDGE) + START)

    result = stopped.setup("demo")

    assert result.returncode == 0
    assert "cannot set up its bridge" in result.stderr
    assert "--iptables=false" in stopped.calls("dockerd")[-1]
    assert "--storage-driver" not in stopped.calls("dockerd")[-1]


def test_storage_drivers_are_tried_from_fast_to_slow(stopped: Machine) -> None:
    stopped.command("fuse-overlayfs")
    stopped.command("dockerd", needs("vfs", NO_STORAGE) + START)

    assert stopped.setup("demo").returncode == 0
    assert stopped.calls("dockerd")[1:] == [
        "dockerd --storage-driver=fuse-overlayfs",
        "dockerd --storage-driver=vfs",
    ]


def test_both_fallbacks_can_apply_together(stopped: Machine) -> None:
    stopped.command("dockerd", needs("vfs", NO_STORAGE) + needs("--bridge=none", NO_BRIDGE) + START)

    assert stopped.setup("demo").returncode == 0


def test_a_configured_storage_driver_is_not_overridden(stopped: Machine) -> None:
    stopped.system_file("etc/docker/daemon.json", '{"storage-driver": "zfs"}')
    stopped.command("dockerd", needs("vfs", NO_STORAGE) + START)

    assert stopped.setup("demo").returncode == 1
    assert len(stopped.calls("dockerd")) == 1


@pytest.mark.parametrize("reason", [NO_BRIDGE, NO_STORAGE, "Devices cgroup is not mounted"])
def test_when_no_fallback_helps_the_daemons_reason_is_shown(stopped: Machine, reason: str) -> None:
    stopped.command("dockerd", needs("--miracle", reason))

    result = stopped.setup("demo")

    assert result.returncode == 1
    assert reason in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("running", [True, False])
def test_a_user_outside_the_docker_group_gets_the_remedy(stopped: Machine, running: bool) -> None:
    stopped.become_user(sudo=True)
    (stopped.state / "forbidden").touch()
    if running:
        (stopped.state / "daemon").touch()

    result = stopped.setup("demo")

    assert result.returncode == 1
    assert "sudo usermod -aG docker ada" in result.stderr
    assert len(stopped.calls("dockerd")) == (0 if running else 1)


def test_a_user_without_sudo_is_told_that_starting_needs_root(stopped: Machine) -> None:
    stopped.become_user(sudo=False)

    result = stopped.setup("demo")

    assert result.returncode == 1
    assert "needs root" in result.stderr


def test_no_daemon_is_started_for_a_client_that_looks_elsewhere(stopped: Machine) -> None:
    endpoint = f"unix://{stopped.state}/other.sock"

    result = stopped.setup("demo", DOCKER_HOST=endpoint)

    assert result.returncode == 1
    assert f"does not answer at {endpoint}" in result.stderr
    assert stopped.calls("dockerd") == []


def test_a_client_without_a_daemon_is_explained(stopped: Machine) -> None:
    stopped.remove("dockerd")

    assert "only its client is here" in stopped.setup("demo").stderr


def test_a_mac_opens_docker_desktop(stopped: Machine) -> None:
    stopped.command("uname", "echo Darwin")
    stopped.command("open", START)

    assert stopped.setup("demo").returncode == 0
    assert stopped.calls("open") == ["open -a Docker"]


@pytest.mark.parametrize("variables", [{"DOCKER_HOST": "ssh://far.invalid"}, {}], ids=str)
def test_an_ssh_address_is_refused_before_anything_connects(machine: Machine, variables) -> None:
    if not variables:
        machine.command("docker", '[ "$1" != context ] || echo ssh://far.invalid')

    result = machine.setup("demo", **variables)

    assert result.returncode == 1
    assert "forward its socket" in result.stderr
    assert machine.calls("docker version") == []


def test_podman_is_refused(machine: Machine) -> None:
    machine.command("docker", '[ "$1" != version ] || printf "Server:\\n Podman Engine:\\n"')

    result = machine.setup("demo")

    assert result.returncode == 1
    assert "leads to Podman" in result.stderr
    assert "Install Docker Engine" in result.stderr
