"""These tests run in the cluster that `make test-cluster` starts."""

import pytest

from tests.support.cluster.access import Sandboxes, current_node


@pytest.fixture(scope="session")
def node():
    return current_node()


@pytest.fixture
def sandboxes(node, tmp_path):
    return Sandboxes(node, tmp_path)


@pytest.fixture
def unenforced(node, tmp_path):
    """A namespace whose network policies the cluster accepts and ignores."""
    return Sandboxes(node, tmp_path, enforced=False)
