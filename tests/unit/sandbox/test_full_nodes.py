"""A warm sandbox may be on a machine that has no room to enlarge it."""

from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import MagicMock

from sandpool import Limits
from sandpool.formatting import MIB
from sandpool.runtimes import load_runtimes
from sandpool_worker.sandbox.engine import Capabilities, Image, WorkerLabels
from sandpool_worker.sandbox.interface import EngineError, Host
from sandpool_worker.sandbox.provider import PooledProvider
from tests.support.fake_container import FakeContainer
from tests.support.waiting import eventually


class CrampedContainer(FakeContainer):
    capabilities = Capabilities(resize_may_fail=True)

    def resize(self, size):
        if size.memory_bytes > self.size.memory_bytes:
            raise EngineError("No room.")
        super().resize(size)


def test_a_job_that_a_warm_sandbox_cannot_grow_for_gets_a_new_one():
    started, runtimes = [], load_runtimes()

    def start(spec, size):
        started.append(container := CrampedContainer([], b"", read_s=0))
        container.size = size
        return container

    engine = MagicMock(host=Host(2, 1024), start=start)
    engine.capabilities.return_value = CrampedContainer.capabilities
    engine.find_images.return_value = {"python": Image("id", "tag", datetime.now(UTC), (), True)}
    with closing(PooledProvider(engine, WorkerLabels("n", "i", "w"), runtimes, 1)) as provider:
        provider.available_runtimes()
        eventually(provider.warm_count)

        sandbox = provider.open(runtimes["python"], Limits(memory_mb=2000), 0)

        assert (sandbox.was_warm, len(started[0].destroyed)) == (False, 1)
        assert started[1].size.memory_bytes > 2000 * MIB
