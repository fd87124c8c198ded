"""The task for a user's own Celery app, on a real worker with one process, over HTTP."""

import os
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from celery import Celery, chord, group
from celery.exceptions import Ignore, TaskRevokedError

from sandpool import Client, InvalidJob, QuotaExceeded
from sandpool.integrations.celery import job_task
from sandpool.testing import FakeClient, FakeResult
from tests.support.faulty_proxy import FaultyProxy
from tests.support.manual import code_blocks
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

WAITS = {"code": "print(input())", "interactive": True, "limits": {"timeout_s": 120}}


@pytest.fixture(scope="module")
def key(keyed_server):
    return keyed_server.new_key(subowners=True)


@pytest.fixture(scope="module")
def app(keyed_server, key, tmp_path_factory):
    """The producer's side of the shop, which knows its tasks only by name."""
    redis = RedisServer(tmp_path_factory.mktemp("shop"))
    url = redis.url
    env = os.environ | {
        "SHOP_BROKER": url,
        "SANDPOOL_URL": keyed_server.url,
        "SANDPOOL_API_KEY": key,
    }
    argv = [sys.executable, "-m", "celery", "-A", "shop", "worker", "--concurrency=1"]
    argv += ["--without-mingle", "--without-gossip"]
    with subprocess.Popen(argv, env=env, cwd=Path(__file__).parent) as worker:
        try:
            with Celery("shop", broker=url, backend=url, set_as_current=False) as app:
                yield app
        finally:
            worker.terminate()
    redis.kill()


@pytest.fixture
def owner():
    return uuid.uuid4().hex


@pytest.fixture
def jobs(keyed_server, key, owner):
    """The client of the owner whom `run` submits for."""
    with Client.remote(keyed_server.url, key) as client:
        yield client.scoped(owner)


@pytest.fixture
def run(app, owner):
    return lambda *args, **fields: app.signature("sandpool.run", args, {"owner": owner, **fields})


def only_job(client):
    (info,) = eventually(client.jobs, 60)
    return client.job(info.id)


def test_a_chain_makes_a_job_and_gets_its_result(app, run):
    steps = app.signature("write_program", [21]) | run() | app.signature("output_of")

    assert steps.delay().get(60) == "42\n"


def test_groups_and_chords_gather_results(app, run):
    def printing(*numbers):
        return [run(f"print({number})") for number in numbers]

    assert [each["stdout"] for each in group(printing(1, 2), app=app)().get(60)] == ["1\n", "2\n"]
    assert chord(printing(1, 2, 3), app.signature("add_up"), app=app)().get(60) == 6


def test_content_and_results_are_as_in_the_http_api(run, jobs):
    code = "import os; os.write(1, open(0, 'rb').read()); os.link('in', 'out'); exit(3)"
    files = {"in": {"file_id": jobs.upload("stored").id}}

    result = run(code, stdin={"base64": "/w=="}, files=files).delay().get(60)

    assert (result["status"], result["exit_code"], result["stdout_base64"]) == ("error", 3, "/w==")
    assert jobs.file(result["files"]["out"]["id"]).read() == b"stored"


def test_a_waiting_task_leaves_the_only_process_free(app, run, jobs):
    waiting = run(WAITS).delay()
    handle = only_job(jobs)

    assert app.signature("add_up", [[]]).delay().get(60) == 0
    assert not waiting.ready()
    handle.write("now\n")
    assert waiting.get(60)["stdout"] == "now\n"


def test_a_redelivery_starts_no_second_job(app, run, jobs):
    task_id = str(uuid.uuid4())
    run(WAITS).apply_async(task_id=task_id)
    handle = only_job(jobs)

    again = run(WAITS).apply_async(task_id=task_id)
    app.signature("add_up", [[]]).delay().get(60)  # The one process has seen the repeat by now.

    assert [job.id for job in jobs.jobs()] == [handle.id]
    handle.write("once\n")
    assert again.get(60)["job_id"] == handle.id


def test_revoking_the_task_cancels_its_job(run, jobs):
    task = run(WAITS).delay()
    handle = only_job(jobs)

    task.revoke()

    assert handle.result(60).status == "cancelled"
    eventually(lambda: task.state == "REVOKED")
    with pytest.raises(TaskRevokedError):
        task.get(60)


def test_a_quota_that_can_pass_is_waited_out_and_a_ceiling_is_not(keyed_server, run, jobs):
    operator, name = keyed_server.fleet.client, jobs.owners()[0].name
    operator.set_owner(name, max_running=0, max_queued=1, max_timeout_s=5)
    blocker = jobs.submit("")

    task = run("print(1)").delay()
    eventually(lambda: task.state == "RETRY", 60)
    assert [job.id for job in jobs.jobs()] == [blocker.id]
    operator.set_owner(name, max_running=None)

    assert task.get(60)["stdout"] == "1\n"
    with pytest.raises(QuotaExceeded, match="max_timeout_s"):
        run(WAITS).delay().get(60)


@pytest.mark.parametrize(
    ("given", "cause"), [(7, r"not int.*\.si\(\)"), ({"code": "", "colour": 1}, "no such field")]
)
def test_a_bad_job_fails_its_task(run, given, cause):
    with pytest.raises(InvalidJob, match=cause):
        run(given).delay().get(60)


def test_an_outage_does_not_hold_the_worker(keyed_server, key):
    with closing(FaultyProxy(keyed_server.port)) as proxy, Celery(set_as_current=False) as app:
        run_job = job_task(app, Client.remote(proxy.url, key))
        proxy.answer("POST", "503 Service Unavailable", Retry_After=5)
        run_job.push_request(id="a-task", called_directly=False, args=["1"], kwargs={})
        app.conf.broker_url = "memory://"

        with pytest.raises(Ignore):
            run_job.run("1")

    assert proxy.count("POST") == 1


def test_the_retry_state_is_stored_before_the_next_message_can_end_the_task(idle_server):
    states_when_sent = []
    with Celery(broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        run_job = job_task(app, Client.remote(idle_server.url, idle_server.new_key()))
        run_job.push_request(id="a-task", called_directly=False, args=["1"], kwargs={})
        app.send_task = lambda *_, **__: states_when_sent.append(app.AsyncResult("a-task").state)

        with pytest.raises(Ignore):  # After `Retry`, the worker would store the state again.
            run_job.run("1")

    assert states_when_sent == ["RETRY"]


def test_an_eager_task_runs_on_a_fake_client():
    fake = FakeClient(FakeResult(stdout="42\n"))
    with Celery(set_as_current=False, task_always_eager=True) as app:
        run_job = job_task(app, fake)

        assert run_job.delay("print(6 * 7)").get()["stdout"] == run_job("print(42)")["stdout"]
    assert [job.code for job in fake.submitted] == ["print(6 * 7)", "print(42)"]


def test_the_manuals_example_doubles_a_number(client, monkeypatch):
    (example,) = code_blocks("docs/reference/celery.md", "python")
    monkeypatch.setattr("sandpool.integrations.celery.Client", lambda: client)
    names = {"__name__": "manual"}

    exec(
        example.replace('"redis://localhost/1")', '"cache+memory://", set_as_current=False)'), names
    )
    names["app"].conf.update(broker_url="memory://", task_always_eager=True)

    assert names["double"](21).get() == "42\n"
