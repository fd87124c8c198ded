"""Runs this folder's tests on the engine that `--engine` names. None speaks to an engine itself."""

import pytest

from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool_worker.engines import connect_engine
from tests.support.cluster.access import Sandboxes, current_node


@pytest.fixture(scope="session", autouse=True)
def _own_namespace(engine_name, _own_settings, tmp_path_factory):
    """On Kubernetes, workers get a namespace of the test cluster, and must leave it empty."""
    if engine_name != "kubernetes":
        yield
        return
    sandboxes = Sandboxes(current_node(), tmp_path_factory.mktemp("cluster"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in sandboxes.env().items():
            patch.setenv(name, value)
        yield
    sandboxes.await_no_pods()


@pytest.fixture(scope="session")
def capabilities(engine_name, base_images):
    engine = connect_engine(Settings(engine=engine_name))
    return engine.capabilities(load_runtimes()["python"])


@pytest.fixture(scope="session")
def needs(engine_name, capabilities):
    """Call it with a guard to skip the test on an engine that declares it missing."""

    def skip_without(guard):
        if guard in capabilities.missing_guards:
            pytest.skip(f"The {engine_name} engine declares that it lacks {guard.name}.")

    return skip_without
