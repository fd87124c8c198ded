"""What a web backend relies on when it hands a job over. No worker is needed to see most of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandpool import (
    Case,
    Client,
    IdempotencyConflict,
    InvalidJob,
    Job,
    Limits,
    QueueFull,
    WaitTimeout,
)
from tests.support.waiting import eventually, until_output


@pytest.fixture
def bounded(bare_fleet, monkeypatch):
    monkeypatch.setenv("SANDPOOL_MAX_QUEUED", "3")
    with Client(bare_fleet.redis.url, namespace=bare_fleet.namespace) as client:
        yield client


def test_one_idempotency_key_queues_one_job_however_many_ask_at_once(bare_fleet):
    job = Job(code="pass", files={"b": "x" * 50_000, "a": "1"}, idempotency_key="order-17")

    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(lambda _: bare_fleet.client.submit(job).id, range(16)))

    assert len(ids) == 1
    assert bare_fleet.client.submit(job, files={"a": b"1", "b": b"x" * 50_000}).id in ids
    assert bare_fleet.client.status().queued == 1


@pytest.mark.parametrize(
    "change",
    [
        {"code": "print(2)"},
        {"runtime": "bash"},
        {"args": ["x"]},
        {"env": {"A": "1"}},
        {"files": {"a": "other"}},
        {"limits": Limits(timeout_s=5)},
        {"priority": "low"},
        {"metadata": {"a": 1}},
        {"cases": [Case(expected="other")]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_same_key_with_a_different_job_is_an_error(bare_fleet, change):
    job = Job(code="pass", files={"a": "1"}, cases=[Case(expected="1")], idempotency_key="k")
    first = bare_fleet.client.submit(job)

    with pytest.raises(IdempotencyConflict, match=first.id):
        bare_fleet.client.submit(job, **change)


def test_a_full_queue_refuses_with_a_retry_hint_until_there_is_room(bounded):
    handles = [bounded.submit("pass", idempotency_key=str(n)) for n in range(3)]

    with pytest.raises(QueueFull, match="SANDPOOL_MAX_QUEUED") as refusal:
        bounded.submit("pass")

    assert 1 <= refusal.value.retry_after_s <= 300
    assert bounded.submit("pass", idempotency_key="0").id == handles[0].id
    handles[0].cancel()
    assert bounded.submit("pass").status() == "queued"


def test_a_batch_is_queued_whole_or_not_at_all(bounded):
    bounded.submit("pass")

    with pytest.raises(QueueFull):
        bounded.submit_batch(["pass"] * 3)
    with pytest.raises(InvalidJob, match=r"jobs\[1\]: There is no runtime"):
        bounded.submit_batch(["pass", Job(code="", runtime="nothing")])
    with pytest.raises(InvalidJob, match="can never fit"):
        bounded.submit_batch(["pass"] * 4)

    assert bounded.status().queued == 1


def test_a_batch_has_one_idempotency_key(bare_fleet):
    client = bare_fleet.client
    first = client.submit_batch(["1", "2"], idempotency_key="k")

    assert client.submit_batch(["1", "2"], idempotency_key="k").id == first.id
    with pytest.raises(IdempotencyConflict):
        client.submit_batch(["1", "3"], idempotency_key="k")
    assert client.submit("1", idempotency_key="k").id != first.id


def test_cancelling_a_batch_ends_every_job_that_has_not(bare_fleet):
    batch = bare_fleet.client.submit_batch(["pass"] * 1200)
    batch.handles()[0].cancel()
    with pytest.raises(WaitTimeout, match="1 of the 1200 jobs"):
        batch.wait(timeout=0.01)

    assert bare_fleet.client.batch(batch.id).cancel() == 1199

    progress = batch.wait(timeout=5)
    assert (progress.done, progress.statuses) == (True, {"cancelled": 1200})
    assert bare_fleet.client.status().queues == []


def test_a_batch_reports_its_progress_and_its_results_in_order(client):
    batch = client.submit_batch(["import time; time.sleep(120)", "print(2)", "1 / 0"])

    eventually(lambda: batch.progress().finished == 2)
    assert not batch.progress().done
    batch.cancel()

    assert batch.wait(timeout=30).statuses == {"cancelled": 1, "ok": 1, "error": 1}
    assert [result.status for result in batch.results()] == ["cancelled", "ok", "error"]
    assert batch.handles()[0].info().batch_id == batch.id


def test_a_cancelled_queued_job_has_a_result_and_can_be_retried(bare_fleet):
    handle = bare_fleet.client.submit("pass", metadata={"n": 1}, priority="low")
    with pytest.raises(InvalidJob, match="still queued"):
        handle.retry()

    handle.cancel()
    again = handle.retry()

    assert [event.type for event in handle.events()] == ["queued", "finished"]
    assert (handle.result().status, handle.result().attempts) == ("cancelled", 0)
    assert handle.retry().id == handle.info().retried_as == again.id != handle.id
    assert [
        (each.id, each.metadata, each.priority) for each in bare_fleet.client.jobs("queued")
    ] == [(again.id, {"n": 1}, "low")]


def test_a_waiting_job_says_why_it_waits(fleet, tmp_path):
    def reason(handle):
        with pytest.raises(WaitTimeout) as waiting:
            handle.result(timeout=0)
        return str(waiting.value)

    client = fleet.client
    busy = client.submit("import time; print('started'); time.sleep(120)")
    assert "No worker is running; start one with `sandpool worker`" in reason(busy)
    runtimes = tmp_path / "runtimes.toml"
    runtimes.write_text('[unbuilt]\nextends = "python"\npip = ["never-installed"]\n')
    fleet.start_worker(slots=1, worker_memory_mb=1000, runtimes=runtimes)
    until_output(busy, "started")
    eventually(lambda: client.status().workers[0].busy)
    first, second = client.submit("pass"), client.submit("pass")

    assert "Every slot is busy (1 in all), and it is number 2" in reason(second)
    assert "run `sandpool build unbuilt`" in reason(client.submit("pass", runtime="unbuilt"))
    assert "no worker has over 1000" in reason(client.submit("", limits=Limits(memory_mb=2000)))
    oldest = client.status().oldest_waiting
    assert (oldest.id, oldest.message) == (first.id, "Every slot is busy (1 in all).")
    busy.cancel()
    assert second.result(timeout=60).ok  # Waiting in vain has not cancelled it.
