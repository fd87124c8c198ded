"""Kills workers and Redis under a stream of jobs, then checks every result.

python -m benchmarks.chaos [--jobs 300] [--kills 15]
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.installation import Installation, installation, wait_until
from sandpool import Batch, Job, Result

WORKERS = 3
SLOTS = 2
_PROGRAM = """
import sys, time
number = int(sys.stdin.read())
print("square of", number)
time.sleep(0.3)
if number % 5 == 0:
    open("answer", "w").write(str(number**2))
print(number**2)
"""


@dataclass(frozen=True)
class Report:
    problems: list[str]
    workers_killed: int
    jobs_by_attempts: dict[int, int]
    elapsed_s: float


def run_chaos(jobs: int, kills: int) -> Report:
    """Faults are spaced by progress, not by time, so a slow machine meets the same ones."""
    with installation() as site, ThreadPoolExecutor(1) as reader:
        started = time.monotonic()
        for _ in range(WORKERS):
            site.start_worker(SLOTS)
        batch = site.client.submit_batch(map(_job, range(jobs)))
        # These are read while the faults go on, and compared with the stored ones at the end.
        reading = reader.submit(lambda: list(batch.results(timeout=150)))
        killed = _wreak_havoc(site, batch, jobs, kills)
        seen = reading.result()
        elapsed_s = time.monotonic() - started
        problems = [
            f"Job {number} {problem}."
            for number, result in enumerate(seen)
            if (problem := _problem(site, number, result))
        ]
        if (statuses := batch.progress().statuses) != {"ok": jobs}:
            problems.append(f"The batch counted {statuses}.")
        if left := _containers_left(site, killed):
            problems.append(f"{left} containers are left.")
        attempts = Counter(result.attempts for result in seen)
        return Report(problems, len(killed), dict(sorted(attempts.items())), elapsed_s)


def _job(number: int) -> Job:
    """Every seventh has an input that is large enough for the blob store."""
    return Job(code=_PROGRAM, stdin=str(number).ljust(50_000 if number % 7 == 0 else 0))


def _wreak_havoc(site: Installation, batch: Batch, jobs: int, kills: int) -> list[str]:
    killed: list[str] = []
    for turn in range(kills):
        _await_progress(batch, jobs * turn // (kills + 1))
        wait_until(lambda: _kill_a_busy_worker(site, killed) or batch.progress().done, "a victim")
        if turn == kills // 2:
            site.kill_redis()
            time.sleep(1)
            site.start_redis()
        while len(site.workers) < WORKERS:
            site.start_worker(SLOTS)
    return killed


def _await_progress(batch: Batch, finished: int) -> None:
    wait_until(lambda: batch.progress().finished >= finished, f"{finished} results")


def _kill_a_busy_worker(site: Installation, killed: list[str]) -> bool:
    for job in site.client.jobs("running"):
        if job.worker and (process := site.process_of(job.worker)):
            site.kill_worker(process)
            killed.append(job.worker)
            return True
    return False


def _problem(site: Installation, number: int, seen: Result) -> str | None:
    if seen.status != "ok" or seen.stdout != f"square of {number}\n{number**2}\n":
        return f"is {seen.status} with {seen.stdout!r}: {seen.message}"
    files = {path: file.read_text() for path, file in seen.files.items()}
    if files != ({"answer": str(number**2)} if number % 5 == 0 else {}):
        return f"has the files {files}"
    if site.client.job(seen.job_id).result(0) != seen:
        return "has changed its result"
    kinds = [kind for kind, _ in site.events(seen.job_id)]
    if (kinds.count("finished"), kinds.count("started")) != (1, seen.attempts):
        return f"has the events {kinds}"
    return None


def _containers_left(site: Installation, killed: list[str]) -> int:
    with suppress(TimeoutError):
        wait_until(lambda: not any(map(site.containers, killed)), "orphans to go", 60)
    site.drain_workers()
    return len(site.containers())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--kills", type=int, default=15)
    given = parser.parse_args()
    report = run_chaos(given.jobs, given.kills)
    print(f"{given.jobs} jobs, {report.workers_killed} workers killed, {report.elapsed_s:.0f} s")
    print(f"Jobs by their number of attempts: {report.jobs_by_attempts}")
    print("\n".join(report.problems) or "Each has one right result, and no container is left.")
    sys.exit(bool(report.problems))


if __name__ == "__main__":
    main()
