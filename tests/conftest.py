import os
import signal
from contextlib import closing
from functools import cache
from typing import get_args

import pytest

from sandpool import DockerUnavailable
from sandpool.runtimes import load_runtimes
from sandpool.settings import EngineName
from sandpool_worker.docker_daemon import connect
from sandpool_worker.images import build_images
from tests.support.fleet import Fleet
from tests.support.images import usual_runtimes
from tests.support.jobs import PATIENCE_S
from tests.support.server import Server
from tests.support.tools import tool
from tests.support.waiting import eventually, missing

JOBS_AHEAD = 8
"""Enough to fill a worker. With a whole module's jobs queued, one test could wait for them all."""
LOG_TAIL_CHARS = 4000


def pytest_addoption(parser):
    parser.addoption(
        "--engine", choices=get_args(EngineName), default="docker", help="for every worker"
    )
    parser.addoption("--oci-runtime", default="crun", help="for the OCI engine")


@pytest.fixture(scope="session")
def engine_name(request):
    return request.config.getoption("engine")


@pytest.fixture(scope="session")
def oci_runtime(request):
    """The path of the OCI engine's runtime."""
    if os.geteuid() != 0:
        missing("The OCI engine needs root. Run this as root.")
    return tool(request.config.getoption("oci_runtime"))


@pytest.fixture(scope="session", autouse=True)
def _own_settings(request, tmp_path_factory, engine_name):
    """No test reads the developer's settings, or touches their `sandpool up`."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SANDPOOL_")]:
            patch.delenv(name)
        patch.setenv("SANDPOOL_HOME", str(tmp_path_factory.mktemp("home")))
        if engine_name != "docker":
            patch.setenv("SANDPOOL_ENGINE", engine_name)
        if engine_name == "oci":
            patch.setenv("SANDPOOL_OCI_RUNTIME", request.getfixturevalue("oci_runtime"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_reaches_children():
    """A test run that was started with `&` ignores SIGINT, and would pass that on."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def docker_api():
    try:
        api = connect()
    except DockerUnavailable as error:
        missing(str(error))
    with api:
        yield api


@pytest.fixture(scope="session")
def base_images(docker_api):
    """The `python` and `bash` images, built if need be."""
    runtimes = load_runtimes()
    return build_images(docker_api, [runtimes["python"], runtimes["bash"]], progress=print)


@pytest.fixture(scope="session")
def all_images(docker_api):
    """The image of every usual runtime, built if need be."""
    return build_images(docker_api, usual_runtimes().values(), progress=print)


@pytest.fixture(scope="session")
def shared_fleet(base_images, tmp_path_factory):
    """One worker for all the tests that only run jobs. Do not disturb it."""
    fleet = Fleet(tmp_path_factory.mktemp("shared"))
    try:
        fleet.start_worker(slots=4, warm=3)
        yield fleet
    finally:
        fleet.close()


@pytest.fixture(scope="session")
def client(shared_fleet):
    """Runs `python` and `bash` jobs through real Redis, Celery and Docker."""
    return shared_fleet.client


@pytest.fixture(scope="session")
def full_client(client, all_images):
    """As `client`, for every usual runtime."""
    eventually(
        lambda: any(set(each.runtimes) >= set(all_images) for each in client.status().workers)
    )
    return client


@pytest.fixture(scope="session")
def keyed_server(base_images, tmp_path_factory):
    """A server and a worker for remote clients. A stored key would close the shared fleet's."""
    with closing(Fleet(tmp_path_factory.mktemp("keyed"))) as fleet:
        worker = fleet.start_worker(wait=False, slots=4, warm=2)
        with Server(fleet, require_keys=True) as server:
            worker.await_ready()
            yield server


@pytest.fixture(scope="session")
def idle_server(tmp_path_factory):
    """As `keyed_server` without the worker, so jobs stay queued."""
    fleet = Fleet(tmp_path_factory.mktemp("idle"))
    with closing(fleet), Server(fleet, require_keys=True, max_file_mb=64) as server:
        yield server


@pytest.fixture
def bare_fleet(tmp_path):
    """An installation with no worker, for tests that need Redis and no Docker."""
    fleet = Fleet(tmp_path / "fleet")
    yield fleet
    fleet.close()


@pytest.fixture
def fleet(base_images, bare_fleet):
    """An installation that a test may start workers in, and break."""
    return bare_fleet


@pytest.fixture(scope="module")
def target(client):
    """The client that runs a module's jobs. A module that needs another overrides this."""
    return client


@pytest.fixture(scope="module")
def submit_ahead(request, target):
    """Gives a test's handle, and submits the next tests' jobs, since jobs mostly wait."""
    tests = [
        item
        for item in request.session.items
        if item.path == request.path and "result" in item.fixturenames
    ]
    submit = cache(lambda test: target.submit(test.callspec.params["job"]))

    def handle_of(test):
        for each in tests[tests.index(test) :][:JOBS_AHEAD]:
            submit(each)
        return submit(test)

    return handle_of


@pytest.fixture
def result(request, job, submit_ahead):
    return submit_ahead(request.node).result(PATIENCE_S)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the workers' logs with a failure, since only they say why a job was retried."""
    report = yield
    if report.failed and report.when == "call":
        fixtures = item.funcargs.values()
        for fleet in {each for each in fixtures if isinstance(each, Fleet)}:
            for worker in fleet.workers:
                report.sections.append((f"Log of {worker.name}", worker.log[-LOG_TAIL_CHARS:]))
    return report


def pytest_make_parametrize_id(val, argname):
    """Every process must collect the same names, and an archive's bytes hold the time."""
    return argname if isinstance(val, bytes) else None
