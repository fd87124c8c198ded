"""Runs in the peers' environment. Each line of input is a call, and each of output its answer."""

import contextlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import epicbox
from human_eval.data import HUMAN_EVAL
from human_eval.evaluation import evaluate_functional_correctness


def epicbox_runs(image: str, code: str, count: int, at_once: int) -> list[str]:
    epicbox.configure(profiles=[epicbox.Profile("python", image, user="1000")])
    files = [{"name": "main.py", "content": code.encode()}]
    limits = {"cputime": 30, "realtime": 30, "memory": 512, "processes": 64}

    def run(_: int) -> str:
        return str(
            epicbox.run("python", "python3 main.py", files, limits=limits)["stdout"].decode()
        )

    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(run, range(count)))


def human_eval_problems() -> str:
    return str(HUMAN_EVAL)


def human_eval_score(samples: str) -> float:
    return float(evaluate_functional_correctness(samples, k=[1])["pass@1"])


def main() -> None:
    calls: list[Any] = [epicbox_runs, human_eval_problems, human_eval_score]
    for line in sys.stdin:
        name, *args = json.loads(line)
        started = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            answer = next(call for call in calls if call.__name__ == name)(*args)
        print(json.dumps([time.perf_counter() - started, answer]), flush=True)


if __name__ == "__main__":
    main()
