import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[3]


def needed_by(name, extras=(), found=None):
    """The distributions that `pip install NAME` would bring along."""
    found = {} if found is None else found
    for each in map(Requirement, distribution(name).requires or ()):
        wanted = not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras))
        key = each.name, frozenset(each.extras)
        if wanted and key not in found:
            found[key] = distribution(each.name)
            needed_by(each.name, each.extras, found)
    return found.values()


def environment_with_only(distributions, folder):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for each in distributions:
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(each.locate_file(top))
    return folder / "bin/python"


@pytest.mark.parametrize("origin", ["folder", "git"])
def test_a_wheel_and_its_declared_dependencies_run_a_program(origin, base_images, alone, tmp_path):
    def run(*argv):
        return subprocess.check_output(
            argv, env=alone, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True
        )

    python = environment_with_only(needed_by("sandpool"), tmp_path / "venv")
    if origin == "folder":
        run(sys.executable, "-m", "build", "-w", "--no-isolation", "--outdir", tmp_path, CHECKOUT)
    elif (CHECKOUT / ".git").exists():
        offline = "--no-deps", "--no-index", "--no-build-isolation"
        run(sys.executable, "-m", "pip", "wheel", *offline, f"git+{CHECKOUT.as_uri()}")
    else:
        pytest.skip("This is no git checkout.")
    (wheel,) = tmp_path.glob("*.whl")
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    (tmp_path / "answer.py").write_text("print(6 * 7)")

    assert run(python.with_name("sandpool"), "run", "answer.py") == "42\n"
