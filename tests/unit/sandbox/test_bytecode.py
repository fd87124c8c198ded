"""Which scripts the supervisor compiles once for all cases, and which it leaves to each."""

import marshal
import subprocess
import sys

import pytest

from sandpool.assets import asset

# In a process of its own, because it forks and pytest has threads.
PRECOMPILE = """
import os, sys
sys.path[0] = sys.argv[1]
from supervisor.bytecode import precompile
before = os.listdir("/dev/fd")
sys.stdout.buffer.write(precompile("main.py"))
assert os.listdir("/dev/fd") == before
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The supervisor runs on Linux.")


def precompile(folder):
    command = [sys.executable, "-B", "-c", PRECOMPILE, asset("sandbox_image")]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


@pytest.mark.parametrize(
    "source",
    [
        b"answer = 'caf\xc3\xa9'",
        b"# coding: latin-1\r\nanswer = 'caf\xe9'\r\n",
        b"answer = 'caf\xc3\xa9' if 1 in (1, 2) else open('ran', 'w')\n" + b"x = 1\n" * 2000,
    ],
    ids=["plain", "latin-1", "long"],
)
def test_a_clean_script_comes_back_with_its_path_and_source(tmp_path, source):
    (tmp_path / "main.py").write_bytes(source)

    path, same_source, code = marshal.loads(precompile(tmp_path))

    exec(code, scope := {})
    assert (path, same_source) == (str(tmp_path / "main.py"), source)
    assert (code.co_filename, scope["answer"]) == (path, "café")


def test_the_script_is_not_run(tmp_path):
    (tmp_path / "main.py").write_text("open('ran', 'w')")

    assert precompile(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "source",
    [
        "print(",
        "print(1 is 1)",
        "def f():\n for n in {16, 8, 0, 32, 24}: print(n)",
        "#" * 600_000,
        "if 0: [" + "a," * 100_000 + "]",
        "x = " + "-" * 100_000 + "1",
    ],
    ids=["an error", "a warning", "a constant set", "its size", "its memory", "its depth"],
)
def test_each_case_compiles_for_itself_because_of(tmp_path, source):
    (tmp_path / "main.py").write_text(source)

    assert precompile(tmp_path) == b""


def test_a_missing_script_is_left_to_each_case_to_report(tmp_path):
    assert precompile(tmp_path) == b""
