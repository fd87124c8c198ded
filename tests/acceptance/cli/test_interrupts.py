"""Ctrl-C at awkward moments, which interrupting.py brings about."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.evals import RIGHT, Files
from tests.support.grading import Course
from tests.support.waiting import eventually

INTERRUPTING = [sys.executable, "-P", str(Path(__file__).with_name("interrupting.py"))]


@pytest.fixture
def interrupted(bare_fleet):
    """Runs a command against an installation with no worker, and checks how it has ended."""

    def run(moments, *args, entry="module", code=130):
        done = subprocess.run(
            [*INTERRUPTING, entry, *moments.split(), "--", *map(str, args)],
            env=bare_fleet.env(),
            input="",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.stdout.count("Reached") == len(moments.split()), done.stderr
        assert [line for line in done.stderr.splitlines() if not line.startswith("sandpool:")] == []
        assert done.returncode == code
        return done

    return run


@pytest.fixture(params=["run", "grade", "eval"])
def waiting_command(request, tmp_path):
    """A command line that queues one job, and waits for it."""
    if request.param == "eval":
        return Files(tmp_path).complete(RIGHT).args
    return Course(tmp_path).args if request.param == "grade" else ["run", "-c", "pass"]


@pytest.mark.parametrize("entry", ["script", "module"])
@pytest.mark.parametrize("module", ["sandpool.cli.signals", "typer", "pydantic"])
def test_ctrl_c_during_the_first_imports_is_silent(interrupted, entry, module):
    assert interrupted(f"import:{module}", "status", entry=entry).stderr == ""


@pytest.mark.parametrize(
    ("command", "moment"),
    [
        ("worker", "finalizer:sandpool_worker.service"),
        ("serve --port 0", "wrapped:uvicorn"),
        ("mcp", "import:sandpool.agents.mcp.server"),
        ("build", "wrapped:docker"),
        ("doctor", "finalizer:docker"),
        ("up --no-flower", "call:ChildProcess.await_report"),
    ],
)
def test_ctrl_c_while_a_command_starts_is_silent(interrupted, command, moment):
    assert interrupted(moment, *command.split()).stderr == ""


def test_ctrl_c_while_an_eval_reads_its_files_is_silent(interrupted, tmp_path):
    args = Files(tmp_path).complete(RIGHT, RIGHT).args

    assert interrupted("call:Samples._add call:Samples.close", *args).stderr == ""


def test_a_job_that_was_queued_just_before_ctrl_c_is_cancelled_despite_a_second(
    interrupted, bare_fleet, waiting_command
):
    alone = "return:Client.submit call:Client.cancel"
    in_a_stream = "return:SubmitVerbs._accepted call:ResultStream.cancel"

    interrupted(alone if waiting_command[0] == "run" else in_a_stream, *waiting_command)

    assert [job.status for job in bare_fleet.client.jobs()] == ["cancelled"]


def test_no_number_of_ctrl_cs_keeps_a_job_from_being_cancelled(
    interrupted, bare_fleet, waiting_command
):
    interrupted("call:why_waiting call:Connection.run call:Connection._perform", *waiting_command)

    assert [job.status for job in bare_fleet.client.jobs()] == ["cancelled"]


def test_submit_prints_the_id_of_a_job_that_it_has_queued(interrupted, bare_fleet):
    done = interrupted("return:Client.submit", "submit", "-c", "pass")

    assert [job.id for job in bare_fleet.client.jobs()] == done.stdout.splitlines()[1:]


def test_ctrl_c_after_a_command_has_ended_changes_nothing(interrupted):
    assert interrupted("exit:", "--version", code=0).stderr == ""


def test_ctrl_c_just_as_a_command_ends_and_again_at_exit_is_silent(interrupted):
    assert interrupted("call:finish exit:", "--version").stderr == ""


def test_a_second_ctrl_c_leaves_a_command_whose_redis_does_not_answer(bare_fleet, start):
    command = start("run", "-c", "pass", env=bare_fleet.env()).until("No worker is running")
    bare_fleet.redis.process.send_signal(signal.SIGSTOP)

    eventually(lambda: "Stopping, in 4 s at most" in command.signal().err)

    assert command.wait() == 130
    assert "Left before the clean-up had ended; `sandpool jobs`" in command.err
    assert "Traceback" not in command.err


def test_importing_the_library_leaves_signal_handlers_alone():
    code = """
import signal, sys
def handlers(): return [*map(signal.getsignal, signal.valid_signals()), sys.unraisablehook]
before = handlers()
import sandpool
assert sandpool.errors.NotFound is sandpool.NotFound and "Client" in dir(sandpool)
assert not hasattr(sandpool, "nothing")
from sandpool import *
import sandpool.cli, sandpool.grading
Client(), sandpool.cli.make_app()
assert handlers() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)
