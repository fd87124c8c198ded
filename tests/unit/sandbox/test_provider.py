"""The provider sizes containers, and places blame, by what the engine says that it can do."""

from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import MagicMock

import pytest

from sandpool import Limits
from sandpool.formatting import MIB
from sandpool.runtimes import load_runtimes
from sandpool_worker.sandbox.engine import Capabilities, Image, WorkerLabels
from sandpool_worker.sandbox.interface import EngineError, Host, Observer, Step
from sandpool_worker.sandbox.provider import PooledProvider
from tests.support.fake_container import BEGUN, FakeContainer

LIMITS = Limits(memory_mb=64, cpus=0.5, processes=4)
GUEST = {"kernel_bytes": 48 * MIB, "kernel_tasks": 96, "tasks_per_process": 16}


def open_sandbox(capabilities):
    """A sandbox whose container ends once the program has begun, that container, its overhead."""
    container, engine = FakeContainer([BEGUN]), MagicMock(host=Host(2, 1024))

    def start(spec, size):
        container.size, container.capabilities = size, capabilities
        return container

    engine.start, engine.capabilities = start, lambda runtime: capabilities
    engine.find_images.return_value = {"python": Image("id", "tag", datetime.now(UTC), (), True)}
    runtimes = load_runtimes()
    with closing(PooledProvider(engine, WorkerLabels("n", "i", "w"), runtimes, 0)) as provider:
        provider.available_runtimes()
        sandbox = provider.open(runtimes["python"], LIMITS, 0)
        return sandbox, container, provider.overhead_mb(runtimes["python"])


@pytest.mark.parametrize(
    ("capabilities", "size", "overhead_mb"),
    [
        (Capabilities(), (66 * MIB, 0.5, 5), 8),
        (Capabilities(resizable=False), (88 * MIB, 0.5, 5), 8),
        (Capabilities(resizable=False, **GUEST), (136 * MIB, 0.5, 160), 56),
    ],
    ids=["resizable", "fixed", "fixed, with a guest kernel"],
)
def test_only_a_guest_kernel_is_given_room_for_one(capabilities, size, overhead_mb):
    _, container, overhead = open_sandbox(capabilities)

    assert (container.size, overhead) == (size, overhead_mb)


def test_a_fixed_size_does_not_put_the_blame_for_a_dead_supervisor_on_the_program():
    sandbox, container, _ = open_sandbox(Capabilities(resizable=False, measures_cpu=False))
    container.diagnostics = lambda: "OSError: [Errno 12] Cannot allocate memory"

    with pytest.raises(EngineError, match="failed while running"):
        sandbox.run(Step(["program"], LIMITS), Observer())
