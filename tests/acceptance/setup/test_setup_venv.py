import pytest

from tests.support.machine import PYTHON, Machine

PIP_INSTALL = "python -m pip install"


def test_a_fresh_checkout_gets_the_pinned_dependencies(machine: Machine) -> None:
    assert machine.setup("venv").returncode == 0

    [install] = machine.calls(PIP_INSTALL)
    assert install.endswith("-c constraints.txt -e .[dev]")


def test_a_second_run_says_and_installs_nothing(machine: Machine) -> None:
    machine.setup("test")
    (machine.checkout / "pyproject.toml").touch()

    again = machine.setup("test")

    assert (again.returncode, again.stdout, again.stderr) == (0, "", "")
    assert machine.calls(PIP_INSTALL) == machine.calls("apt-get") == []


@pytest.mark.parametrize("name", ["pyproject.toml", "constraints.txt"])
def test_changed_dependencies_go_into_the_same_environment(machine: Machine, name: str) -> None:
    machine.setup("venv")
    (machine.checkout / name).write_text("# changed\n")

    machine.setup("venv")

    assert machine.calls(PIP_INSTALL)
    assert not machine.calls("python3 -m venv")


def test_a_failed_installation_is_tried_again(machine: Machine) -> None:
    (machine.state / "pip-fails").touch()
    assert machine.setup("venv").returncode == 1
    (machine.state / "pip-fails").unlink()

    assert machine.setup("venv").returncode == 0
    assert machine.calls(PIP_INSTALL)


def test_an_environment_whose_interpreter_is_gone_is_made_again(machine: Machine) -> None:
    machine.setup("venv")
    (machine.checkout / ".venv/bin/python").unlink()

    assert machine.setup("venv").returncode == 0
    assert machine.calls("python3 -m venv")


def test_a_moved_checkout_gets_a_new_environment(machine: Machine) -> None:
    machine.setup("venv")
    machine.checkout = machine.checkout.rename(machine.checkout.with_name("moved"))

    assert machine.setup("venv").returncode == 0
    assert machine.calls("python3 -m venv")


def test_a_newer_python_is_found_beside_an_old_default(machine: Machine) -> None:
    machine.command("python3", "exit 1")
    machine.command("python3.12", PYTHON)

    assert machine.setup("venv").returncode == 0
    assert machine.calls("python3.12 -m venv")


def test_the_user_can_choose_the_interpreter(machine: Machine) -> None:
    machine.command("my-python", PYTHON)

    assert machine.setup("venv", PYTHON="my-python").returncode == 0
    assert machine.calls("my-python -m venv")


@pytest.mark.parametrize("variables", [{}, {"PYTHON": "python3"}])
def test_an_old_python_is_refused_in_one_line(machine: Machine, variables: dict[str, str]) -> None:
    machine.command("python3", "exit 1")

    result = machine.setup("venv", **variables)

    assert result.returncode == 1
    [message] = result.stderr.splitlines()
    assert "Python 3.11 or later" in message


def test_a_missing_venv_module_is_installed(machine: Machine) -> None:
    (machine.state / "no-venv-module").touch()
    machine.offer("python3.11-venv", "ensurepip")

    assert machine.setup("venv").returncode == 0
    assert machine.installed() == ["python3.11-venv"]


def test_constraints_are_rewritten_without_obeying_the_old_ones(machine: Machine) -> None:
    assert machine.setup("constraints").returncode == 0

    [install] = machine.calls(PIP_INSTALL)
    assert "constraints.txt" not in install
    assert (machine.checkout / "constraints.txt").read_text().splitlines()[1:] == ["celery==5.7.0"]
