"""Asking an OCI runtime what it is."""

import pytest

from sandpool.errors import EngineUnavailable
from sandpool_worker.engines.oci.oci_runtimes import find_oci_runtime


@pytest.fixture
def find(tmp_path):
    """Finds a runtime that is this shell script."""

    def find(script):
        program = tmp_path / "runtime"
        program.write_text(f"#!/bin/sh\n{script}")
        program.chmod(0o755)
        return find_oci_runtime(str(program))

    return find


def test_a_crun_that_insists_on_a_state_folder_is_given_one(find, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "absent"))

    found = find('mkdir "$XDG_RUNTIME_DIR/crun" && echo crun version 1.21')

    assert (found.kind, found.version) == ("crun", "1.21")


def test_a_runtime_that_does_not_start_is_quoted(find):
    with pytest.raises(EngineUnavailable, match=r"does not start \(libyajl is missing\)"):
        find("echo libyajl is missing >&2; exit 127")
