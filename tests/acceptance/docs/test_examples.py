"""The manual's Python examples run, and its guides' commands print what is shown."""

import csv
import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from sandpool.agents import CodeTool
from sandpool.grading import ClassGrades
from tests.support.evals import RIGHT, problem
from tests.support.fleet import SANDPOOL
from tests.support.manual import code_blocks
from tests.support.receiver import Receiver

HOOK = "https://shop.example/hooks/sandpool"
ROOT = Path(__file__).parents[3]
SELF_CONTAINED = [
    "README.md",
    "docs/reference/library.md",
    "docs/reference/cases.md",
    "docs/reference/sessions.md",
    "docs/reference/interactive.md",
]
WITH_A_TEST_HERE = [
    "docs/how-to/agent.md",
    "docs/how-to/contest.md",
    "docs/how-to/eval.md",
    "docs/reference/grading.md",
    "docs/reference/owners.md",
    "docs/reference/remote.md",
    "docs/reference/webhooks.md",
]
RUN_ELSEWHERE = {
    "docs/tutorial.md": "tests/acceptance/docs/test_tutorial.py",
    "docs/how-to/web-backend.md": "tests/acceptance/docs/test_tutorial.py",
    "docs/how-to/agent.md": "tests/integration/agents/test_tool.py",
    "docs/reference/celery.md": "tests/integration/celery/test_task.py",
    "docs/reference/frameworks.md": "tests/frameworks/test_manual.py",
    "docs/reference/judge0.md": "tests/integration/http/test_judge0.py",
    "docs/reference/openai.md": "tests/integration/http/test_openai_responses.py",
    "docs/how-to/testing.md": "tests/unit/testing/test_docs.py",
}


def examples(page):
    return code_blocks(page, "python")


def run_example(example, env, folder):
    argv = [sys.executable, "-c", example]
    done = subprocess.run(argv, env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def output_of(page, fleet, folder, **settings):
    """Each example is a program of its own, as it is for a reader who copies only that one."""
    assert examples(page)
    return "".join(run_example(each, fleet.env(**settings), folder) for each in examples(page))


def run_console(block, env, folder):
    """Run a console block's commands. Returns the process, and the output that the block shows."""
    command = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*\n)")
    script = f'sandpool() {{ {shlex.join(SANDPOOL)} "$@"; }}\n' + "".join(command.findall(block))
    done = subprocess.run(
        ["bash", "-ec", script], env=env, cwd=folder, capture_output=True, text=True
    )
    return done, command.sub("", block)


def check_console(block, env, folder, exit_code=0):
    done, shown = run_console(block, env, folder)
    cpu_time = re.compile(r"\d\.\d\d s")
    assert done.returncode == exit_code, done.stderr
    assert cpu_time.sub("", done.stdout) == cpu_time.sub("", shown)
    return done


def test_every_page_with_examples_has_a_test():
    pages = [path.relative_to(ROOT) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))]

    assert {str(page) for page in pages if examples(page)} == {
        *SELF_CONTAINED,
        *WITH_A_TEST_HERE,
        *RUN_ELSEWHERE,
    }
    for page, test in RUN_ELSEWHERE.items():
        assert Path(page).name in (ROOT / test).read_text()


@pytest.mark.parametrize("page", SELF_CONTAINED)
def test_the_examples_run(shared_fleet, page, tmp_path):
    output_of(page, shared_fleet, tmp_path)


def test_a_customer_is_enrolled_and_deleted(fleet, tmp_path):
    """It has a fleet of its own, since a stored key makes every server there demand one."""
    fleet.start_worker(slots=1)

    output_of("docs/reference/owners.md", fleet, tmp_path)

    assert fleet.client.owners() == fleet.client.jobs() == []


def test_the_remote_examples_run(keyed_server, tmp_path):
    key = keyed_server.new_key(subowners=True)

    output_of(
        "docs/reference/remote.md", keyed_server.fleet, tmp_path, url=keyed_server.url, api_key=key
    )


def test_the_eval_guide_prints_what_it_shows(shared_fleet, tmp_path):
    page, env = "docs/how-to/eval.md", shared_fleet.env()
    write_samples, evaluate = examples(page)
    with gzip.open(tmp_path / "HumanEval.jsonl.gz", "wt") as file:
        for number in range(164):
            made_up = problem(f"HumanEval/{number}") | {"canonical_solution": RIGHT}
            print(json.dumps(made_up), file=file)

    run_example(write_samples, env, tmp_path)
    scored, _ = [check_console(block, env, tmp_path) for block in code_blocks(page, "console")]
    printed = run_example(evaluate, env, tmp_path)

    assert "no sample for 160 of the 164 problems" in scored.stderr
    assert evaluate.endswith(f"# {printed}")


def test_the_contest_guide_prints_what_it_shows(shared_fleet, tmp_path):
    page, env = "docs/how-to/contest.md", shared_fleet.env()
    shutil.copytree(ROOT / "examples/contest", tmp_path / "examples/contest")
    check_package, judge_submission = code_blocks(page, "console")

    check_console(check_package, env, tmp_path)
    check_console(judge_submission, env, tmp_path, exit_code=1)

    assert output_of(page, shared_fleet, tmp_path) == ""  # The page itself asserts.


def test_the_class_guide_works_with_nothing_configured(shared_fleet, tmp_path):
    page, out = "docs/how-to/class.md", tmp_path / "grades"
    copy = shutil.copytree(ROOT / "examples/class", tmp_path / "examples/class")
    (command,), (points,) = code_blocks(page, "console"), code_blocks(page, "toml")
    notice, summary, feedback = code_blocks(page, "text")

    assert notice in check_console(command, os.environ, tmp_path).stderr
    with (out / "filled-gradebook.csv").open() as file:
        entered = [row["Lab 1 (301)"] for row in csv.DictReader(file)][1:]
    assert entered == ["10", "7", "8", "9", "0", "0", "10", "", ""]
    grades = ClassGrades.model_validate_json((out / "results.json").read_bytes())
    assert [each.id for each in grades.students if each.late] == ["1002"]
    assert grades.tests[0].name == "TestMean::test_mean_of_three"

    with (copy / "assignment/assignment.toml").open("a") as file:
        print(points.splitlines()[-1], file=file)
    regraded, _ = run_console(command, shared_fleet.env(), tmp_path)

    assert regraded.stdout.startswith(summary), regraded.stderr
    assert feedback in (out / "feedback/threestudent-1003.txt").read_text()


def test_one_student_of_the_example_class_is_graded(shared_fleet, tmp_path):
    copy = shutil.copytree(ROOT / "examples/class", tmp_path / "examples/class")
    for submission in (copy / "submissions").iterdir():
        if not submission.name.startswith("onestudent_"):
            submission.unlink()

    student, score, *_ = output_of("docs/reference/grading.md", shared_fleet, tmp_path).split()

    assert (student, float(score)) == ("1001", 10)


def test_the_agents_loop_answers_a_call_and_ends(client):
    call = SimpleNamespace(type="tool_use", id="call-1", input={"code": "print(6 * 7)"})
    answers = iter([[call], [SimpleNamespace(type="text")]])
    api = SimpleNamespace(create=lambda **_: SimpleNamespace(content=next(answers)))
    exec(examples("docs/how-to/agent.md")[1], names := {})

    with CodeTool(client, runtime="python") as tool:
        _, _, reply, _ = names["ask"](SimpleNamespace(messages=api), "any", tool, "6 times 7?")

    (result,) = reply["content"]
    assert (result["tool_use_id"], result["content"][0]["text"]) == ("call-1", "42")


def test_the_webhook_receiver_reads_what_a_worker_sends(fleet, capsys):
    fleet.start_worker(slots=1, webhook_allow="127.0.0.1")
    names = {"client": fleet.client, "code": "print(1)", "jobs": ["print(2)"]}
    code = "\n".join(examples("docs/reference/webhooks.md"))
    assert code.count("https://") == code.count(HOOK) == 2

    with closing(Receiver()) as receiver:
        exec(code.replace(HOOK, receiver.url("/")), names)
        for request in (receiver.next("/"), receiver.next("/")):  # The job's, and the batch's.
            names["receive"](request.body, request.headers)

    assert capsys.readouterr().out == "17 ok\n"
