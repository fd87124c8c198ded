import pytest

from tests.sandbox.jobs import PATIENCE_S


@pytest.fixture(scope="module")
def target(client):
    """The client that runs a module's jobs. A module that needs another overrides this."""
    return client


@pytest.fixture(scope="module")
def handles(request, target):
    """Submits the job of each selected test at once, since most of a job's time is waiting."""
    return {
        item.nodeid: target.submit(item.callspec.params["job"])
        for item in request.session.items
        if item.path == request.path and "result" in item.fixturenames
    }


@pytest.fixture
def result(request, job, handles):
    return handles[request.node.nodeid].result(PATIENCE_S)
