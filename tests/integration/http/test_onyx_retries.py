"""Onyx gets an answer when its job is cut short, and then cannot start again."""

import pytest

from tests.support.fleet import Fleet
from tests.support.server import Server, events_of

WRITES_A_FILE = {"code": "unechoed = open('a', 'w').write('x')", "timeout_ms": 2000}


@pytest.fixture
def storeless(base_images, tmp_path):
    """Its worker has another blob store, so a job that makes a file goes back to the queue."""
    fleet = Fleet(tmp_path)
    try:
        fleet.client.upload(b"This fixes the installation's blob store.")
        fleet.start_worker(blob_url=tmp_path / "elsewhere")
        with Server(fleet, onyx_runtime="python") as server:
            yield server
    finally:
        fleet.close()


def outcomes(server):
    return [(job.status, job.attempts) for job in server.fleet.client.jobs()]


def test_a_retry_that_cannot_start_ends_with_503(storeless):
    answer = storeless.http().post("/v1/execute", json=WRITES_A_FILE)

    assert (answer.status_code, answer.json()["code"]) == (503, "unavailable")
    assert outcomes(storeless) == [("cancelled", 1)]


def test_a_retry_that_cannot_start_ends_a_stream_with_an_error(storeless):
    with storeless.http().stream("POST", "/v1/execute/stream", json=WRITES_A_FILE) as answer:
        assert [event.name for event in events_of(answer)] == ["error"]

    assert outcomes(storeless) == [("cancelled", 1)]
