import os

import pytest

from tests.support.docker_proxy import daemon_socket, docker_proxy
from tests.support.waiting import missing


@pytest.fixture(scope="module")
def proxy(docker_api):
    """A link to Docker that a test may hold or break. It must leave it working."""
    if not os.path.exists(daemon_socket()):
        missing("Docker is not behind a Unix socket.")
    with docker_proxy() as proxy:
        yield proxy
