import os
import signal
import socket
import subprocess
import sys
import uuid
from dataclasses import dataclass

import pytest

from sandpool.cli import main
from tests.support.fleet import SANDPOOL, variables
from tests.support.waiting import eventually


@dataclass
class Done:
    code: int
    raw_out: bytes
    raw_err: bytes

    @property
    def out(self):
        return self.raw_out.decode()

    @property
    def err(self):
        return self.raw_err.decode()


@pytest.fixture
def cli(monkeypatch, capfdbinary, tmp_path):
    """Runs a command in this process and in `tmp_path`, which spares a start-up for each."""
    monkeypatch.chdir(tmp_path)
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    monkeypatch.setattr(sys, "stdin", None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)

    def command(*args):
        capfdbinary.readouterr()
        monkeypatch.setattr(sys, "argv", ["sandpool", *map(str, args)])
        with pytest.raises(SystemExit) as leaving:
            main()
        return Done(leaving.value.code or 0, *capfdbinary.readouterr())

    yield command
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def dead_end():
    """An address that is ours, and where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def broken_runtime(dead_end, tmp_path_factory):
    """A runtimes file with `broken`, whose image cannot be built."""
    path = tmp_path_factory.mktemp("runtimes") / "own.toml"
    path.write_text(f'[broken]\nextends = "python"\nimage = "{dead_end}/nothing"')
    return path


def _use(fleet, monkeypatch):
    for name, value in fleet.env().items():
        if name.startswith("SANDPOOL_"):
            monkeypatch.setenv(name, value)


@pytest.fixture
def sandpool(cli, shared_fleet, monkeypatch):
    """Commands against an installation with a worker."""
    _use(shared_fleet, monkeypatch)
    # On a busy machine any job may wait for long enough to be remarked on.
    monkeypatch.setattr("sandpool.cli.follow._EXPLAIN_AFTER_S", 60)
    return cli


@pytest.fixture
def stalled(cli, bare_fleet, monkeypatch):
    """Commands against `bare_fleet`, where jobs stay queued."""
    _use(bare_fleet, monkeypatch)
    return cli


class Command:
    """A real `sandpool` process, whose output can be read while it runs."""

    def __init__(self, args, env, folder, **popen):
        self._out, self._err = (folder / f"{uuid.uuid4().hex}.log" for _ in range(2))
        with self._out.open("wb") as out, self._err.open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = subprocess.Popen(
                [*SANDPOOL, *map(str, args)], env=env, cwd=folder, **streams | popen
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def until(self, text):
        eventually(lambda: text in self.out + self.err or self.process.poll() is not None, 120)
        assert text in self.out + self.err, self.err
        return self

    def signal(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self

    def wait(self):
        return self.process.wait(120)

    def close(self):
        self.process.kill()
        self.process.__exit__(None, None, None)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts a command as a process, and kills what is left when the module ends."""
    started = []

    def command(*args, env, folder=None, **popen):
        started.append(Command(args, env, folder or tmp_path_factory.mktemp("cwd"), **popen))
        return started[-1]

    yield command
    for each in started:
        each.close()


@pytest.fixture
def alone(tmp_path):
    """The environment of a user who has configured no Redis."""
    namespace = f"test-{uuid.uuid4().hex[:8]}"
    return os.environ | variables(home=tmp_path / "home", namespace=namespace, warm=0)
