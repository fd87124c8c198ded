"""Runs every test in this folder once for each engine. Nothing here speaks to an engine itself."""

from contextlib import closing
from functools import partial

import pytest

from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool_worker.engines import DEFAULT_ENGINE, ENGINES
from tests.support.fleet import Fleet
from tests.support.waiting import eventually


def build_on(engine_name, runtime_names):
    engine, runtimes = ENGINES[engine_name](), load_runtimes()
    for name in runtime_names:
        engine.build(runtimes[name], print)


@pytest.fixture(scope="session", params=ENGINES, autouse=True)
def engine_name(request):
    return request.param


@pytest.fixture(scope="session")
def client(request, engine_name, base_images, tmp_path_factory):
    """The default engine's tests use the whole suite's worker. Any other gets one of its own."""
    if engine_name == DEFAULT_ENGINE:
        yield request.getfixturevalue("shared_fleet").client
        return
    # Without the setting, the worker would quietly run these tests on the default engine.
    assert "engine" in Settings.model_fields, "A second engine needs a setting that chooses it."
    build_on(engine_name, base_images)
    with closing(Fleet(tmp_path_factory.mktemp(engine_name))) as fleet:
        fleet.start_worker(slots=4, warm=3, engine=engine_name)
        yield fleet.client


@pytest.fixture(scope="session")
def full_client(client, engine_name, all_images):
    if engine_name != DEFAULT_ENGINE:
        build_on(engine_name, all_images)
    eventually(
        lambda: any(set(each.runtimes) >= set(all_images) for each in client.status().workers)
    )
    return client


@pytest.fixture(scope="module")
def handles(request, engine_name, target):
    """Submits at once the job of each test that this module runs on this engine."""
    return {
        item.nodeid: target.submit(item.callspec.params["job"])
        for item in request.session.items
        if item.path == request.path
        and "result" in item.fixturenames
        and item.callspec.params["engine_name"] == engine_name
    }


@pytest.fixture
def start_worker(fleet, engine_name):
    """Starts a worker on this engine in the test's own `fleet`."""
    return partial(fleet.start_worker, engine=engine_name)


@pytest.fixture(scope="session")
def needs(engine_name, base_images):
    """Call it with a guard to skip the test on an engine that declares it missing."""
    missing = ENGINES[engine_name]().capabilities(load_runtimes()["python"]).missing_guards

    def skip_without(guard):
        if guard in missing:
            pytest.skip(f"The {engine_name} engine declares that it lacks {guard.name}.")

    return skip_without
