"""The manual is true: its examples run, and its lists are complete."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from sandpool import Case, Job, Result
from sandpool.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/library.md", "docs/cases.md"])
def test_the_examples_run(shared_fleet, page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    argv = [sys.executable, "-c", "\n".join(examples)]

    done = subprocess.run(
        argv, env=shared_fleet.env(), cwd=tmp_path, capture_output=True, text=True
    )

    assert examples
    assert done.returncode == 0, done.stderr


def test_every_variable_is_documented():
    named = re.findall(r"^\| `SANDPOOL_(\w+)`", (ROOT / "docs/configuration.md").read_text(), re.M)

    assert sorted(named) == sorted(name.upper() for name in Settings.model_fields)


@pytest.mark.parametrize(
    ("model", "page"), [(Job, "library.md"), (Result, "library.md"), (Case, "cases.md")]
)
def test_every_field_is_documented(model, page):
    text = (ROOT / "docs" / page).read_text()

    assert [name for name in model.model_fields if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []
