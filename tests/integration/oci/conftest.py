from functools import partial

import pytest


@pytest.fixture(scope="session")
def on_oci(oci_runtime):
    """The settings that put a worker or a command on the OCI engine."""
    return {"engine": "oci", "oci_runtime": oci_runtime}


@pytest.fixture
def start_worker(fleet, on_oci):
    return partial(fleet.start_worker, **on_oci)
