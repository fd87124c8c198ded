"""What a job and an idle worker cost Redis, as workers are added. No Docker.

python -m benchmarks.ceiling [--jobs 5000] [WORKERS]...
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import machine
from benchmarks.installation import Installation, installation
from tests.support.loopback import wait_until

_PRODUCERS = 16
_IDLE_S = 10


def _redis_cpu_s(site: Installation) -> float:
    cpu = site.redis.info("cpu")
    return float(cpu["used_cpu_user"] + cpu["used_cpu_sys"])


def _redis_bytes(site: Installation) -> int:
    memory = site.redis.info("memory")
    return int(memory["used_memory"] - memory["mem_not_counted_for_evict"])


def _measure(site: Installation, workers: int, jobs: int) -> str:
    def run(number: int) -> None:
        code = f"print({number})"
        if site.client.run(code, timeout=120).stdout != code:
            raise SystemExit(f"Job {number} got another's answer.")

    def workers_cpu_s() -> float:
        return sum(machine.cpu_s(worker.pid) for worker in site.workers)

    site.workers += [site.start(["-m", "benchmarks.empty_engine"], {}) for _ in range(workers)]
    wait_until(lambda: len(site.client.status().workers) == workers, "the workers")
    with ThreadPoolExecutor(_PRODUCERS) as producers:
        list(producers.map(run, range(20 * workers)))
        before_s = _redis_cpu_s(site)
        time.sleep(_IDLE_S)
        idle_share = (_redis_cpu_s(site) - before_s) / _IDLE_S
        before = time.monotonic(), _redis_cpu_s(site), workers_cpu_s(), _redis_bytes(site)
        list(producers.map(run, range(jobs)))
        after = time.monotonic(), _redis_cpu_s(site), workers_cpu_s(), _redis_bytes(site)
    wall_s, redis_s, worker_s, held = (b - a for a, b in zip(before, after, strict=True))
    cells = (
        f"{workers} | {idle_share:.2%} | {redis_s / jobs * 1000:.2f} ms | {held / jobs:,.0f} B",
        f"{worker_s / jobs * 1000:.1f} ms | {jobs / wall_s:.0f}/s",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workers", type=int, nargs="*", default=[1, 8, 32])
    parser.add_argument("--jobs", type=int, default=5000)
    given = parser.parse_args()
    print(
        "| Workers | Redis's core, idle | Redis CPU a job | Redis memory a job | Worker CPU a job "
        "| Rate here |\n|---|---|---|---|---|---|"
    )
    for workers in given.workers:
        with installation() as site:
            print(_measure(site, workers, given.jobs), flush=True)


if __name__ == "__main__":
    main()
