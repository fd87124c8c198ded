import importlib.util
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SAYS_WHERE = """
import sandpool, sandpool_worker, sandpool.assets as assets
print(sandpool.__file__, sandpool_worker.__file__, sep="\\n")
print(assets.asset("profiles"), assets.asset("sandbox_image"), sep="\\n")
"""


def test_the_wheel_alone_runs_a_program(base_images, alone, tmp_path):
    site = tmp_path / "site"
    env = alone | {"PYTHONPATH": str(site)}

    def python(*args, env=alone):
        return subprocess.check_output(
            [sys.executable, *args], env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True
        )

    offline = ["--no-isolation"] if importlib.util.find_spec("hatchling") else []
    python("-m", "build", "--wheel", *offline, "--outdir", tmp_path, CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, wheel)
    (tmp_path / "answer.py").write_text("print(6 * 7)")

    places = python("-c", SAYS_WHERE, env=env).splitlines()

    assert [Path(place).is_relative_to(site) for place in places] == [True] * 4
    assert python(site / "bin/sandpool", "run", "answer.py", env=env) == "42\n"
