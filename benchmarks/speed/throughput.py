"""Work that fills the machine."""

import gzip
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.machine import busy_s
from benchmarks.speed.lab import Lab, Row, ms, settle, timed, times
from benchmarks.speed.latency import docker_small
from benchmarks.speed.programs import SMALL, SMALL_ANSWER, check, sorting_cases, submission
from sandpool import Case, Client, Job
from sandpool.grading import evaluate

_CORES = os.cpu_count() or 1
AT_ONCE = (_CORES, 2 * _CORES, 4 * _CORES)
"""A peer is credited with its best rate among these."""
_EMPTY_THE_POOL = 8 * _CORES
_COMPILE = "cat > main.cpp && g++ -std=gnu++23 -O2 -pthread -pipe -o main main.cpp"


def sustained(lab: Lab) -> Iterator[Row]:
    count = lab.rounds(30 * _CORES)
    docker_rate = partial(peer_rate, partial(docker_small, lab), count)

    def epicbox_rate(at_once: int) -> float:
        image = lab.docker.images["python"]
        seconds, answers = lab.packages.call("epicbox_runs", image, SMALL, count, at_once)
        check(set(answers), {SMALL_ANSWER})
        return count / seconds

    rounds = [(docker_rate(n), epicbox_rate(n), *our_rate(lab.client, 2 * count)) for n in AT_ONCE]
    docker, epicbox, ours, machine_s = zip(*rounds, strict=True)
    rate = median(ours)
    yield Row(
        "Sustained jobs, a fresh container each",
        f"{rate:.1f}/s ({ms(median(machine_s))} of the machine's CPU each)",
        f"`docker run` {max(docker):.1f}/s; epicbox {max(epicbox):.1f}/s",
        f"{times(rate / max(docker))}; {times(rate / max(epicbox))}",
        "1.5\N{MULTIPLICATION SIGN}; ahead",
        rate >= 1.5 * max(docker) and rate > max(epicbox),
    )


def peer_rate(run: Callable[[], str], count: int, at_once: int) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        check(set(pool.map(lambda _: run(), range(count))), {SMALL_ANSWER})
    return count / (time.perf_counter() - started)


def our_rate(client: Client, count: int) -> tuple[float, float]:
    """Jobs a second, and the machine's CPU time for each, once the pool has run dry."""
    answers = (result.stdout for result in client.map([SMALL] * (_EMPTY_THE_POOL + count)))
    check(set(islice(answers, _EMPTY_THE_POOL)), {SMALL_ANSWER})
    before_s = busy_s()
    seconds = timed(lambda: check(set(answers), {SMALL_ANSWER}))
    spent_s = busy_s() - before_s
    settle()
    return count / seconds, spent_s / count


def write_samples(lab: Lab, completions: list[str | None]) -> tuple[Path, str]:
    """A samples file and the problems. None stands for the task's reference solution."""
    _, problems = lab.packages.call("human_eval_problems")
    path = Path(tempfile.mkdtemp(dir=lab.folder), "samples.jsonl")
    with gzip.open(problems, "rt") as lines, path.open("w") as file:
        for task in map(json.loads, lines):
            for given in completions:
                completion = given or task["canonical_solution"]
                print(json.dumps({"task_id": task["task_id"], "completion": completion}), file=file)
    return path, problems


def check_verdicts(samples: Path, expected: list[bool]) -> None:
    """Both harnesses write this file. It is removed, so that neither passes by the other's."""
    results = Path(f"{samples}_results.jsonl")
    check([json.loads(line)["passed"] for line in results.read_text().splitlines()], expected)
    results.unlink()


def evals(lab: Lab) -> Iterator[Row]:
    yield eval_row(lab, lab.client, "820 HumanEval samples", 2.5)


def eval_row(lab: Lab, client: Client, work: str, target: float) -> Row:
    ours, theirs, expected = [], [], [True, True, False, False, False] * 164
    for _ in range(lab.rounds(3)):
        samples, problems = write_samples(lab, [None, None, *["    return None\n"] * 3])
        settle()
        started = time.perf_counter()
        scored = evaluate(samples, problems, k=1, client=client)
        ours.append(820 / (time.perf_counter() - started))
        check(round(scored.pass_at_k["pass@1"], 9), 0.4)
        check_verdicts(samples, expected)
        settle()
        seconds, score = lab.packages.call("human_eval_score", str(samples))
        check(round(score, 9), 0.4)
        check_verdicts(samples, expected)
        theirs.append(820 / seconds)
    ratio = median(ours) / median(theirs)
    return Row(
        work,
        f"{median(ours):.0f}/s",
        f"`human-eval` {median(theirs):.0f}/s",
        times(ratio),
        f"{target:g}\N{MULTIPLICATION SIGN}",
        ratio >= target,
    )


def compiled_cases(lab: Lab) -> Iterator[Row]:
    count, tests = lab.rounds(30), sorting_cases(20)
    cases = [Case(stdin=given, expected=answer) for given, answer in tests]
    jobs = [Job(code=submission(n), runtime="cpp", cases=cases) for n in range(count)]

    def ours() -> None:
        passed = [case.passed for result in lab.client.map(jobs) for case in result.cases]
        check(passed, [True] * count * len(tests))

    def theirs(submissions: int, compiles_once: bool) -> float:
        settle()
        started = time.perf_counter()
        with ThreadPoolExecutor(2 * _CORES) as pool:
            made: list[bytes | None] = [None] * submissions
            if compiles_once:
                made = list(pool.map(partial(_compiled, lab), range(submissions)))
            runs = [(n, binary, test) for n, binary in enumerate(made) for test in tests]
            list(pool.map(lambda run: _one_case(lab, *run), runs))
        return submissions / (time.perf_counter() - started)

    settle()
    rate = count / timed(ours)
    # Compiling for each case is slow enough for a few submissions to give its rate.
    peers = {
        "compiles and runs each case": theirs(lab.rounds(3), compiles_once=False),
        "compiles, and another runs each case": theirs(lab.rounds(15), compiles_once=True),
    }
    for way, their_rate in peers.items():
        yield Row(
            f"{count} C++ submissions of {len(tests)} cases",
            f"{60 * rate:.0f} a minute",
            f"One `docker run` {way}: {60 * their_rate:.1f} a minute",
            times(rate / their_rate),
            "10\N{MULTIPLICATION SIGN}",
            rate >= 10 * their_rate,
        )


def _compiled(lab: Lab, number: int) -> bytes:
    return lab.docker("cpp", ["sh", "-c", f"{_COMPILE} && cat main"], submission(number).encode())


def _one_case(lab: Lab, number: int, binary: bytes | None, test: tuple[str, str]) -> None:
    given, answer = test
    first = "cat > main && chmod +x main" if binary else _COMPILE
    argv = ["sh", "-c", f"{first} && echo {given} | ./main"]
    check(lab.docker("cpp", argv, binary or submission(number).encode()).decode(), answer)
