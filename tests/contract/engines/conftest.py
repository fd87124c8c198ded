"""Runs this folder's tests on the engine that `--engine` names. None speaks to an engine itself."""

import pytest

from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool_worker.engines import connect_engine


@pytest.fixture(scope="session")
def needs(engine_name, base_images):
    """Call it with a guard to skip the test on an engine that declares it missing."""
    engine = connect_engine(Settings(engine=engine_name))
    missing = engine.capabilities(load_runtimes()["python"]).missing_guards

    def skip_without(guard):
        if guard in missing:
            pytest.skip(f"The {engine_name} engine declares that it lacks {guard.name}.")

    return skip_without
