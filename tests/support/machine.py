"""A pretend machine for the set-up script: a checkout, a system root and a PATH of stand-ins.

Neither the real Docker nor the real package manager is on that PATH, so no test can reach them.
"""

import shutil
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
HARMLESS_TOOLS = (
    "bash cat cksum cp dirname env grep install mkdir od rm setsid sh sleep stat tail touch tr"
)
OPTIONAL_TOOLS = (
    "redis-server mmdebstrap apparmor_parser runsc shellcheck systemd-analyze docker-registry "
    "promtool weed helm crun bwrap"
)
_NOT_COMMITTED = shutil.ignore_patterns(".env", "__pycache__")

PYTHON = """
case "$*" in
  *ensurepip,*) [ ! -e "$STATE/no-venv-module" ] ;;
  *print*) echo 3.11 ;;
  "-m venv "*) rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python ;;
  "-m pip install "*) [ ! -e "$STATE/pip-fails" ] ;;
  "-m pip list "*) echo celery==5.7.0 ;;
esac
"""

DOCKER = """
if [ "$1" = context ]; then echo unix:///var/run/docker.sock; exit; fi
if [ ! -e "$STATE/daemon" ]; then echo "Cannot connect to the Docker daemon" >&2; exit 1; fi
if [ -e "$STATE/forbidden" ]; then echo "dial unix: connect: permission denied" >&2; exit 1; fi
"""

# Installing a package puts the commands that `Machine.offer` gave it on the PATH.
PACKAGE_MANAGER = """
for last; do :; done
[ "$1" = update ] || cp "$STATE/packages/$last"/* "$PATH_DIR"
"""


class Machine:
    """Starts as a Debian machine, used by root, that has everything and a running daemon."""

    def __init__(self, folder: Path) -> None:
        self.checkout = folder / "a checkout"
        self.root = folder / "root"
        self.state = folder / "state"
        self._bin = folder / "bin"
        self._log = folder / "calls"
        for path in (self.state, self._bin, self.root / "var/log"):
            path.mkdir(parents=True)
        for name in ("deploy", "profiles", ".ci"):
            shutil.copytree(REPOSITORY / name, self.checkout / name, ignore=_NOT_COMMITTED)
        for name in ("pyproject.toml", "constraints.txt", "Makefile"):
            shutil.copy(REPOSITORY / name, self.checkout)
        for name in HARMLESS_TOOLS.split():
            self.lend(name)
        for name in OPTIONAL_TOOLS.split():
            self.command(name)
        self.command("id", 'if [ "$1" = -u ]; then echo 0; else echo root; fi')
        self.command("uname", "echo Linux")
        self.command("python3", PYTHON)
        self.command("apt-get", PACKAGE_MANAGER)
        self.command("docker", DOCKER)
        (self.state / "daemon").touch()

    def lend(self, name: str) -> None:
        """Put one of the real machine's commands on the PATH."""
        real = shutil.which(name)
        assert real, f"these tests need {name}"
        (self._bin / name).symlink_to(real)

    def command(self, name: str, script: str = "", folder: Path | None = None) -> None:
        """Add a stand-in that records its call and then runs the script."""
        path = (folder or self._bin) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Writing through a lent command's link would overwrite the real one.
        path.unlink(missing_ok=True)
        path.write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >>"$CALLS"\n{script}\n')
        path.chmod(0o755)

    def remove(self, *names: str) -> None:
        for name in names:
            (self._bin / name).unlink()

    def offer(self, package: str, command: str, script: str = "") -> None:
        """Let the package manager install a package that holds this command."""
        self.command(command, script, self.state / "packages" / package)

    def system_file(self, path: str, text: str = "") -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def become_user(self, *, sudo: bool) -> None:
        self.command("id", 'if [ "$1" = -u ]; then echo 1000; else echo ada; fi')
        if sudo:
            self.command("sudo", 'exec "$@"')

    def run(self, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        self._log.write_text("")
        environment = {
            "PATH": str(self._bin),
            "PATH_DIR": str(self._bin),
            "SETUP_SYSROOT": str(self.root),
            "STATE": str(self.state),
            "CALLS": str(self._log),
        }
        return subprocess.run(
            command, cwd=self.checkout, env=environment | variables, capture_output=True, text=True
        )

    def setup(self, subcommand: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return self.run("deploy/setup.sh", subcommand, **variables)

    def calls(self, prefix: str) -> list[str]:
        """The last run's calls to stand-ins that start with the prefix, in order."""
        return [line for line in self._log.read_text().splitlines() if line.startswith(prefix)]

    def installed(self) -> list[str]:
        """The packages that the last run asked apt for."""
        return [call.split()[-1] for call in self.calls("apt-get install")]
