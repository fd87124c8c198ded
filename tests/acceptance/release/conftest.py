import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
RELEASES = ["123378a"]
"""The commits whose programs and stored data must go on working."""


class Version:
    """Runs Python with one version of sandpool's source, and today's dependencies."""

    def __init__(self, tree):
        self.tree = tree
        self.env = {"PYTHONPATH": os.pathsep.join([f"{tree}/api_client", f"{tree}/worker"])}

    def python(self, *args, env=os.environ, cwd=None):
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            env={**env, **self.env},
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, program, *args, **options):
        """What one of the programs beside these tests prints, as JSON."""
        return json.loads(
            self.python(Path(__file__).parent / "programs" / program, *args, **options)
        )


@pytest.fixture(scope="session")
def today():
    return Version(CHECKOUT)


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    archive = subprocess.run(["git", "archive", request.param], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks {request.param}; run `git fetch --unshallow`.")
    version = Version(tmp_path_factory.mktemp(request.param))
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(version.tree, filter="data")
    assert version.python("-c", "import sandpool; print(sandpool.__file__)").startswith(
        str(version.tree)
    )
    return version
