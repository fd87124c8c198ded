"""How long a job takes while others are under way."""

import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.installation import installation
from benchmarks.speed.lab import Lab, Row, p99, settle, spread, timed
from benchmarks.speed.programs import SMALL, SMALL_ANSWER, SMALL_IN_EACH_RUNTIME, check
from benchmarks.speed.throughput import check_verdicts, write_samples
from sandpool import Client
from sandpool.grading import evaluate
from tests.support.loopback import free_port, wait_until

_JOBS_AT_EACH_RATE = 100
_OVERLOADED_S = 1
_ENDLESS = "    while True: pass\n"
_CHART = """
import json, sys
import matplotlib.pyplot as plt

rates, medians, tails = zip(*json.load(sys.stdin))
_, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
for name, seconds in (("p99", tails), ("median", medians)):
    axes.plot(rates, [1000 * each for each in seconds], "o-", label=name)
axes.set(xlabel="Small jobs offered each second, at random times", ylabel="Submit to result (ms)")
axes.set(yscale="log", xticks=rates, yticks=[10, 30, 100, 300, 1000, 3000])
axes.yaxis.set_major_formatter("{x:,.0f}")
axes.grid(alpha=0.3)
axes.legend()
plt.savefig("chart.png", dpi=110)
"""


def offered_load(lab: Lab) -> Iterator[Row]:
    points = []
    slots = lab.client.status().workers[0].slots
    for rate in range(slots, 12 * slots, slots):
        seconds = arrivals(lab.client, rate, lab.rounds(_JOBS_AT_EACH_RATE))
        points.append((rate, median(seconds), p99(seconds)))
        yield Row(f"Small jobs offered at {rate}/s", spread(seconds))
        if median(seconds) > _OVERLOADED_S:
            break
    if lab.chart:
        drawn = lab.client.run(_CHART, runtime="python-data", stdin=json.dumps(points))
        drawn.files["chart.png"].save(lab.chart)


def arrivals(client: Client, rate: float, jobs: int) -> list[float]:
    """Jobs come whether or not earlier ones have ended, and are timed from when they were due."""

    def run(due: float) -> float:
        check(client.run(SMALL).stdout, SMALL_ANSWER)
        return time.perf_counter() - due

    chance = random.Random(1)
    offsets = sorted(chance.uniform(0, jobs / rate) for _ in range(jobs))
    settle()
    with ThreadPoolExecutor(jobs) as pool:
        started, running = time.perf_counter(), []
        for offset in offsets:
            time.sleep(max(0, started + offset - time.perf_counter()))
            running.append(pool.submit(run, started + offset))
        return [each.result() for each in running]


def runtimes_in_turn(lab: Lab) -> Iterator[Row]:
    """Reads from a worker's metrics how many jobs found a sandbox waiting."""
    port, hits = free_port(), []
    with installation() as site:
        site.start_worker(SANDPOOL_METRICS_PORT=str(port))
        for _ in range(3):
            for runtime, code in SMALL_IN_EACH_RUNTIME.items():
                check(site.client.run(code, runtime=runtime).stdout, SMALL_ANSWER)
                settle()
            hits.append(_warm_hits(port))
    jobs = len(SMALL_IN_EACH_RUNTIME)
    yield Row(
        f"{jobs} runtimes in turn, three times",
        f"A sandbox was waiting for {hits[0]} of the first {jobs} jobs, and for "
        f"{hits[2] - hits[0]} of the next {2 * jobs}",
        target="every later job",
        met=hits[2] - hits[0] == 2 * jobs,
    )


def _warm_hits(port: int) -> int:
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    hits = (each for each in samples if each.name.endswith("pool_requests_total"))
    return int(sum(each.value for each in hits if each.labels["result"] == "hit"))


def beside_an_eval(lab: Lab) -> Iterator[Row]:
    """Models write endless loops, so one sample in a hundred is one."""
    samples, problems = write_samples(lab, [None] * 5)
    lines = [json.loads(line) for line in samples.read_text().splitlines()]
    for line in lines[50::100]:
        line["completion"] = _ENDLESS
    samples.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    def urgent() -> None:
        check(lab.client.run(SMALL, priority="high").stdout, SMALL_ANSWER)

    def slots_are_full() -> bool:
        return len(lab.client.jobs("running")) >= lab.client.status().workers[0].slots

    seconds, chance = [], random.Random(1)
    with ThreadPoolExecutor(1) as pool:
        scoring = pool.submit(evaluate, samples, problems, k=1, client=lab.client)
        wait_until(slots_are_full, "the eval to start")
        while not scoring.done():
            seconds += [timed(urgent)] if slots_are_full() else []
            time.sleep(chance.uniform(0.2, 0.8))
    scoring.result()
    check_verdicts(samples, [line["completion"] != _ENDLESS for line in lines])
    work = "A high-priority job while an eval fills every slot"
    yield Row(work, spread(seconds), target="under 3 s", met=max(seconds) < 3)
