"""The programs that these tests run, and the time that every stop has to allow."""

import os
import shutil
import subprocess
from pathlib import Path

from sandpool.runtimes import load_runtimes
from tests.support.waiting import missing

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"

LONGEST_DRAIN_S = 60 + max(
    runtime.compile_limits.timeout_s + runtime.ceilings.timeout_s
    for runtime in load_runtimes().values()
)
"""The longest job without cases, and a minute to store its files."""


def tool(name):
    path = f"{CHECKOUT}/.venv/tools/bin{os.pathsep}{os.environ['PATH']}{os.pathsep}/usr/sbin"
    return shutil.which(name, path=path) or missing(
        f"{name} is not installed. Install it, or run `deploy/setup.sh test`, which needs "
        "micromamba for conda-forge's programs."
    )


def attempt(*argv, **options):
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)


def run(*argv, **options):
    """The output of a command that has to succeed."""
    done = attempt(*argv, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
