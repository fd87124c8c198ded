"""Tags, the host's settings and the wording of failures, none of which needs Docker."""

import os

import pytest

from sandpool.errors import BuildError
from sandpool.runtimes import load_runtimes
from sandpool_worker.images.failures import explain_failure, save_log
from sandpool_worker.images.host import host_settings
from sandpool_worker.images.layer import Copy, Env, Layer, Origin, Run
from sandpool_worker.images.recipe import copy_of, read_dockerfile, top_layer

RUNTIMES = load_runtimes()


def tag(name, **changes):
    return top_layer(RUNTIMES[name].model_copy(update=changes)).tag


def test_runtimes_with_one_recipe_share_a_tag():
    assert tag("bash") != tag("python") == tag("python", env={"A": "b"}, network=True)
    assert tag("c") == tag("cpp") == tag("java") == tag("javascript") != tag("python")


def test_each_input_of_an_image_changes_its_tag():
    changes = [{}, {"pip": ("a",)}, {"apt": ("a",)}, {"pip": ("a==1",)}, {"image": "a"}]

    assert len({tag("python", **change) for change in changes}) == len(changes)


def test_a_shipped_file_changes_the_tag_and_its_bytecode_does_not(tmp_path):
    def current():
        return Layer("x", Origin("a"), (copy_of(tmp_path, "/opt"),), installs=False).tag

    (tmp_path / "a.py").write_text("1")
    first = current()
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__/a.pyc").write_text("2")
    assert current() == first

    (tmp_path / "a.py").write_text("2")
    assert current() != first


def test_a_dockerfile_that_is_not_shipped_is_refused_with_the_choices():
    with pytest.raises(BuildError, match="base, data, languages"):
        tag("python", dockerfile="../base")


def test_a_dockerfile_becomes_steps(tmp_path):
    (tmp_path / "a").write_text("text")
    path = tmp_path / "Dockerfile.x"
    path.write_text('FROM x\n# why\nRUN a; \\\n# why\n b\nCOPY a /b\nENV A="1 2" B=3\n')

    assert read_dockerfile(path) == (
        Run(("sh", "-c", "a;  b")),
        Copy((("/b", b"text"),)),
        Env("A", "1 2"),
        Env("B", "3"),
    )


def test_an_instruction_that_would_be_lost_is_an_error(tmp_path):
    (tmp_path / "Dockerfile.x").write_text("USER nobody\n")

    with pytest.raises(BuildError, match="USER"):
        read_dockerfile(tmp_path / "Dockerfile.x")


def test_a_build_borrows_only_the_ways_to_reach_packages(tmp_path, monkeypatch):
    config = tmp_path / "pip.conf"
    config.write_text(
        "[global]\nindex-url = https://a.example\ntrusted_host = a.example\nuser = true\n"
        "[install]\nextra-index-url =\n  https://b.example\n  https://c.example\n"
    )
    monkeypatch.setattr(
        os,
        "environ",
        {
            "HOME": str(tmp_path),
            "PIP_CONFIG_FILE": str(config),
            "PIP_INDEX_URL": "https://d.example",
            "PIP_FIND_LINKS": "/a/folder/of/the/host",
            "HTTPS_PROXY": "http://proxy.example",
            "OTHER": "value",
        },
    )

    env = host_settings().env

    assert env["PIP_INDEX_URL"] == "https://d.example"
    assert env["PIP_EXTRA_INDEX_URL"] == "https://b.example https://c.example"
    assert env["PIP_TRUSTED_HOST"] == "a.example"
    assert env["https_proxy"] == env["HTTPS_PROXY"] == "http://proxy.example"
    assert not {"PIP_USER", "PIP_FIND_LINKS", "OTHER", "HOME"} & set(env)


def test_an_unreachable_index_is_not_blamed_on_the_package():
    message = explain_failure(
        [
            "WARNING: Retrying after connection broken by 'NewConnectionError'",
            "ERROR: No matching distribution found for six at https://me:secret@a.example/",
        ]
    )

    assert "Check the network" in message
    assert "secret" not in message


def test_an_error_that_the_step_got_over_is_not_blamed():
    retried = ["Err:1 Temporary failure resolving 'a.example'", *["Unpacking"] * 300]

    message = explain_failure([*retried, "E: Unable to locate package absent"])

    assert message.splitlines() == [
        "  E: Unable to locate package absent",
        "Check the names in the runtime's `apt` list.",
    ]


def test_a_log_that_cannot_be_saved_does_not_hide_the_failure(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))

    assert save_log(["E: broken"]).endswith("could not be saved: No such file or directory.")
