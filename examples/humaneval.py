"""Run every HumanEval reference program, each in a container of its own.

Usage: python examples/humaneval.py HumanEval.jsonl.gz

The data set is OpenAI's (github.com/openai/human-eval, MIT licence), and is not shipped here.
"""

import gzip
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator

from sandpool import Client, Job


def reference_jobs(path: str) -> Iterator[Job]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for task in map(json.loads, lines):
            program = f"{task['prompt']}{task['canonical_solution']}\n{task['test']}\n"
            yield Job(
                code=f"{program}check({task['entry_point']})\n",
                metadata={"task_id": task["task_id"]},
            )


def main(path: str) -> int:
    statuses: Counter[str] = Counter()
    with Client.local() as client:
        started = time.monotonic()
        for result in client.map(reference_jobs(path)):
            statuses[result.status] += 1
            if not result.ok:
                print(f"{result.metadata['task_id']}: {result.message}\n{result.stderr}")
        print(f"{statuses['ok']} of {statuses.total()} ok in {time.monotonic() - started:.1f} s")
    return 0 if statuses["ok"] == statuses.total() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
