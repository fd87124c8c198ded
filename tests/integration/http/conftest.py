import itertools

import pytest

from tests.support.fleet import Fleet
from tests.support.server import Server

KEYS = [f"a-key-for-tests-{number:04}" for number in range(500)]
_unused_keys = itertools.cycle(KEYS)
PLAIN = {"onyx_runtime": "python", "openai_runtime": "python"}


@pytest.fixture
def new_key():
    """Gives keys that no earlier test has used, so each test sees an empty installation."""
    return lambda: next(_unused_keys)


@pytest.fixture(scope="session")
def server(shared_fleet):
    """Its jobs run. Its Onyx limits are small, so that tests can reach them."""
    onyx = {
        "MAX_EXEC_TIMEOUT_MS": "70000",
        "MAX_OUTPUT_BYTES": "1000",
        "CPU_TIME_LIMIT_SEC": "1",
        "MEMORY_LIMIT_MB": "64",
        "MAX_FILE_SIZE_MB": "3",
        "FILE_TTL_SEC": "500",
    }
    with Server(shared_fleet, env=onyx, api_keys=",".join(KEYS), **PLAIN) as server:
        yield server


@pytest.fixture(scope="session")
def stalled_server(tmp_path_factory):
    """It has no worker, so its jobs stay queued."""
    fleet = Fleet(tmp_path_factory.mktemp("stalled"))
    limits = {"max_queued_per_key": 500, "max_body_mb": 2, "max_file_mb": 200}
    try:
        with Server(fleet, api_keys=",".join(KEYS), **limits) as server:
            yield server
    finally:
        fleet.close()


@pytest.fixture
def api(server, new_key):
    http = server.http(new_key())
    yield http
    for session in http.get("/v1/sessions").json()["sessions"]:
        http.delete(f"/v1/sessions/{session['id']}")


@pytest.fixture
def sdk(server, api):
    """OpenAI's client with the key of `api`, which closes its containers afterwards."""
    return server.openai(api.headers["authorization"].removeprefix("Bearer "))


@pytest.fixture
def stalled(stalled_server, new_key):
    return stalled_server.http(new_key())


@pytest.fixture(scope="session")
def own_server(base_images, tmp_path_factory):
    """Its jobs run on a worker that no other test relies on, and webhooks may go to loopback."""
    fleet = Fleet(tmp_path_factory.mktemp("own"))
    try:
        worker = fleet.start_worker(wait=False, max_sessions=3, webhook_allow="127.0.0.1")
        with Server(fleet, api_keys=",".join(KEYS), openai_auto_kept_s=0.001, **PLAIN) as server:
            worker.await_ready()
            yield server
    finally:
        fleet.close()
