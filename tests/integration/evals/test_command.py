"""`sandpool eval`, as a process."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.evals import RIGHT, WRONG, sample, started, write_lines
from tests.support.fleet import SANDPOOL
from tests.support.waiting import eventually

HUMANEVAL = Path(__file__).parents[4] / "shared" / "data" / "HumanEval.jsonl.gz"
DIES_AT_ITS_FIRST_VERDICT = """
import os, sys
from sandpool.grading import evaluate
evaluate(*sys.argv[1:], on_progress=lambda now: now.done and os.kill(os.getpid(), 9))
"""


def test_with_nothing_configured_it_starts_a_stack_and_prints_only_json(base_images, files):
    files.complete(RIGHT, WRONG, WRONG, RIGHT, WRONG)

    done = subprocess.run(
        [*SANDPOOL, *files.args, "--k", "1,2,5,10", "--json"], capture_output=True, text=True
    )

    assert (done.returncode, done.stdout) == (0, '{"pass@1": 0.4, "pass@2": 0.7, "pass@5": 1.0}\n')
    assert "Leaving out pass@10" in done.stderr


def test_a_terminal_gets_a_bar_and_samples_may_come_from_a_pipe(shared_fleet, files):
    args = ["eval", "/dev/stdin", *files.args[2:], "--out", str(files.results)]
    screen, terminal = pty.openpty()
    env = shared_fleet.env() | {"TERM": "xterm"}

    with started(shared_fleet, *args, stdin=subprocess.PIPE, stderr=terminal, env=env) as process:
        os.close(terminal)
        process.stdin.write(json.dumps(sample()))
        process.stdin.close()
        shown = b""
        with open(screen, "rb", buffering=0) as file, suppress(OSError):
            while piece := file.read(4096):
                shown += piece
        summary = process.stdout.read()

    assert b"1/1" in shown
    assert summary.startswith("pass@1  1.0000\n1 of 1 sample passed")


def test_bad_input_is_one_sentence_and_needs_no_queue(bare_fleet, files):
    write_lines(files.samples, [sample(), sample(task_id="nope")])
    bare_fleet.redis.kill()

    done = bare_fleet.command(*files.args)

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "line 2: task 'nope'" in done.stderr


def test_it_says_why_it_waits_and_ctrl_c_cancels_its_jobs(bare_fleet, files):
    with started(bare_fleet, *files.complete(RIGHT).args, "--k", "1") as process:
        assert "No worker is running" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130

    assert [job.status for job in bare_fleet.client.jobs()] == ["cancelled"]


def test_a_job_that_somebody_cancels_gives_no_figures(bare_fleet, files):
    with started(bare_fleet, *files.complete(RIGHT).args, "--json") as process:
        bare_fleet.client.cancel([eventually(bare_fleet.client.jobs, 90)[0].id])
        stdout, stderr = process.communicate()

    assert (process.returncode, stdout) == (125, "")
    assert "1 of 1 samples got no verdict" in stderr


def test_a_killed_run_resumes_to_the_same_figures(shared_fleet, files):
    files.complete(*[RIGHT, WRONG] * 10)
    script = [sys.executable, "-c", DIES_AT_ITS_FIRST_VERDICT, files.samples, files.problems]
    assert subprocess.run(script, env=shared_fleet.env()).returncode == -signal.SIGKILL

    done = shared_fleet.command(*files.args, "--k", "1", "--json")

    assert "Resuming" in done.stderr
    assert json.loads(done.stdout) == {"pass@1": 0.5}


@pytest.mark.skipif(not HUMANEVAL.exists(), reason="HumanEval is not in ../shared/data.")
def test_the_reference_solutions_of_humaneval_all_pass(shared_fleet, files):
    with gzip.open(HUMANEVAL) as lines:
        tasks = [json.loads(line) for line in lines]
    write_lines(files.samples, [sample(t["canonical_solution"], t["task_id"]) for t in tasks])

    done = shared_fleet.command("eval", files.samples, "--problems", HUMANEVAL, "--require-all")

    assert "164 of 164 samples passed" in done.stdout
