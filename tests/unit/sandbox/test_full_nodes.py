"""A warm sandbox may be on a machine that has no room to enlarge it."""

from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import MagicMock

import pytest

from sandpool import Limits
from sandpool.formatting import MIB
from sandpool.runtimes import load_runtimes
from sandpool_worker.sandbox.engine import Capabilities, Image, WorkerLabels
from sandpool_worker.sandbox.interface import EngineError, Host
from sandpool_worker.sandbox.provider import PooledProvider
from tests.support.fake_container import FakeContainer
from tests.support.waiting import eventually

RUNTIMES = load_runtimes()


class CrampedContainer(FakeContainer):
    capabilities = Capabilities(resize_may_fail=True)

    def resize(self, size):
        if size.memory_bytes > self.size.memory_bytes:
            raise EngineError("No room.")
        super().resize(size)


@pytest.fixture
def started():
    """The containers, each with the size at which it was placed."""
    return []


@pytest.fixture
def provider(started):
    def start(spec, size):
        started.append(container := CrampedContainer([], b"", read_s=0))
        container.size = container.placed_at = size
        return container

    engine = MagicMock(host=Host(2, 1024), start=start)
    engine.capabilities.return_value = CrampedContainer.capabilities
    image = Image("id", "tag", datetime.now(UTC), (), True)
    engine.find_images.return_value = {"python": image, "c": image}
    with closing(PooledProvider(engine, WorkerLabels("n", "i", "w"), RUNTIMES, 1)) as provider:
        provider.available_runtimes()
        eventually(provider.warm_count)
        yield provider


def sizes_mb(started):
    return sorted(each.placed_at.memory_bytes // (100 * MIB) * 100 for each in started)


def test_a_large_job_gets_a_new_sandbox_and_the_warm_ones_stay_small(provider, started):
    sandbox = provider.open(RUNTIMES["python"], Limits(memory_mb=2000), 0)

    eventually(provider.warm_count)
    assert (sandbox.was_warm, len(started[0].destroyed)) == (False, 1)
    assert sizes_mb(started) == [500, 500, 2000]


def test_a_sandbox_is_placed_where_its_largest_step_and_its_input_fit(provider, started):
    provider.stop_warming()

    provider.open(RUNTIMES["c"], Limits(memory_mb=3000, cpus=2), 300 * MIB)

    assert (sizes_mb(started)[-1], started[-1].placed_at.cpus) == (3300, 2)
