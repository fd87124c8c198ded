"""The manual's example of a runtimes file, as a reader with no registry would follow it."""

import re
import shlex

import pytest

from sandpool.agents import CodeTool
from tests.support.manual import code_blocks

pytestmark = pytest.mark.timeout(1800)  # It builds on python-data.


def block(language):
    return code_blocks("docs/reference/runtimes.md", language, after="## Add your own")[0]


def test_the_manuals_example_builds_and_runs(fleet, tmp_path):
    (file := tmp_path / "runtimes.toml").write_text(block("toml"))
    _export, build, run = (shlex.split(line, comments=True) for line in block("sh").splitlines())

    built = fleet.command(*build[1:], runtimes=file, timeout_s=None)
    assert built.returncode == 0, built.stderr
    fleet.start_worker(runtimes=file)

    assert fleet.command(*run[1:]).stdout == "42\n"
    month = fleet.client.run("puts [exec date -d 2001-03-01 +%B]", runtime="tcl")
    assert month.stdout == "März\n"
    with CodeTool(fleet.client, runtime="geo") as tool:
        assert re.search("pandas.*shapely", tool.description)
        assert tool.call({"code": "import shapely; shapely.box(0, 0, 6, 7).area"}).text == "42.0"
