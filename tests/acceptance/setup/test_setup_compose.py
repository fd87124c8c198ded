import re

from tests.support.machine import Machine

SECRETS = ("REDIS_PASSWORD", "SANDPOOL_API_KEYS", "SANDPOOL_FLOWER_PASSWORD")


def written(machine: Machine) -> dict[str, str]:
    assert machine.setup("compose").returncode == 0
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", (machine.checkout / "deploy/.env").read_text()))


def test_every_secret_is_new_and_only_its_owner_can_read_it(machine: Machine) -> None:
    first = written(machine)
    (machine.checkout / "deploy/.env").unlink()
    second = written(machine)

    secrets = {values[name] for values in (first, second) for name in SECRETS}
    assert len(secrets) == 6
    assert all(re.fullmatch("[0-9a-f]{48}", secret) for secret in secrets)
    assert (machine.checkout / "deploy/.env").stat().st_mode & 0o777 == 0o600


def test_secrets_that_exist_are_kept(machine: Machine) -> None:
    assert written(machine) == written(machine)


def test_the_group_is_the_sockets_except_on_a_mac(machine: Machine) -> None:
    machine.system_file("var/run/docker.sock")
    machine.command("stat", "echo 987")
    assert written(machine)["DOCKER_GID"] == "987"

    (machine.checkout / "deploy/.env").unlink()
    machine.command("uname", "echo Darwin")
    assert written(machine)["DOCKER_GID"] == "0"
