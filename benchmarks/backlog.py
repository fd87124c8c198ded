"""Redis's memory for each job, and its time for each operation as a backlog grows. No Docker.

python -m benchmarks.backlog [--jobs 100000] [--owners 1] [REDIS OPTION]...
"""

import argparse
import json
import statistics
from collections.abc import Callable
from itertools import cycle

from benchmarks.installation import Installation, installation
from sandpool.store import leases
from sandpool.store.connection import Connection
from sandpool.store.leases import Lease
from sandpool.store.records import Content, StoredRun

_SAMPLES = 500
_PROGRAM = "import sys\nprint(sum(map(int, sys.stdin.read().split())) + {})"
_RUN = StoredRun(
    status="ok",
    exit_code=0,
    stdout=Content(data=b"42\n"),
    wall_s=0.0123,
    cpu_s=0.0101,
    peak_memory_mb=9.4,
)


class Backlog:
    """Plays the producers, and a worker whose programs take no time."""

    def __init__(self, site: Installation, owners: int) -> None:
        self._site = site
        self._clients = cycle([site.client.scoped(f"owner-{n}") for n in range(owners)])
        self._store = Connection(site.settings)
        self._submitted = 0
        self.size = 0

    def grow_to(self, size: int) -> None:
        while self.size < size:
            self.submit()

    def submit(self) -> None:
        next(self._clients).submit(_PROGRAM.format(self._submitted), stdin="20 22")
        self._submitted += 1
        self.size += 1

    def claim(self) -> Lease:
        message = json.loads(self._site.redis.rpop(f"{self._site.namespace}:queue:1:normal:python"))
        job_id, task_id = message["headers"]["argsrepr"], message["headers"]["id"]
        lease = self._store.run(leases.claim(job_id, "some-host-12345-abcd", task_id))
        assert lease is not None
        self.size -= 1
        return lease

    def finish(self, lease: Lease) -> None:
        self._store.run(leases.finish(lease, _RUN))

    def time_operations(self) -> dict[str, float]:
        """The median microseconds that each takes in Redis. The backlog keeps its size."""
        held: list[Lease] = []
        operations: dict[str, Callable[[], object]] = {
            "submit": self.submit,
            "claim": lambda: held.append(self.claim()),
            "finish": lambda: self.finish(held.pop()),
            "reap": lambda: self._store.run(leases.reap()),
        }
        rounds = [[self._redis_us(each) for each in operations.values()] for _ in range(_SAMPLES)]
        return dict(zip(operations, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def used_bytes(self) -> int:
        memory = self._site.redis.info("memory")
        return int(memory["used_memory"] - memory["mem_not_counted_for_evict"])

    def _redis_us(self, operation: Callable[[], object]) -> int:
        # CONFIG RESETSTAT would make each command in the script allocate a new latency histogram.
        before = self._script_us()
        operation()
        return self._script_us() - before

    def _script_us(self) -> int:
        return int(self._site.redis.info("commandstats")["cmdstat_evalsha"]["usec"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--owners", type=int, default=1, help="They submit in turn.")
    given, redis_options = parser.parse_known_args()
    with installation(*redis_options) as site:
        backlog = Backlog(site, given.owners)
        empty = backlog.used_bytes()
        timed = 0
        for size in (given.jobs // 1000, given.jobs // 10, given.jobs):
            backlog.grow_to(size)
            times = ", ".join(f"{name} {us:.0f}" for name, us in backlog.time_operations().items())
            print(f"{size:>7} queued: {times} (median µs in Redis)", flush=True)
            timed += _SAMPLES
        queued = backlog.used_bytes() - empty
        while backlog.size:
            backlog.finish(backlog.claim())
        each_finished = (backlog.used_bytes() - empty) / (given.jobs + timed)
    each_queued = (queued - timed * each_finished) / given.jobs
    print(f"Bytes for each job: {each_queued:.0f} queued, {each_finished:.0f} finished")


if __name__ == "__main__":
    main()
