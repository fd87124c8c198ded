"""`map` and `as_completed`, on a fake client, where a test chooses when each job ends."""

import asyncio

import fakeredis
import pytest

from sandpool import Case, InvalidJob, Job, NotFound, QueueFull, WaitTimeout
from sandpool.testing import AsyncFakeClient, FakeClient, FakeResult


def echo(job):
    return FakeResult(stdout=job.code)


def take(updates, count):
    return [next(updates) for _ in range(count)]


def test_results_come_as_their_jobs_end():
    client = FakeClient(echo, hold=True)
    updates = client.as_completed(jobs := [Job(code=code) for code in "abc"]).updates()
    queued = take(updates, 3)

    for index in (2, 0, 1):
        client.finish(queued[index].job_id)
        update = next(updates)
        assert update.job is jobs[index]
        assert (update.type, update.result.stdout) == ("finished", "abc"[index])
    assert list(updates) == []


def test_map_keeps_the_order_when_jobs_end_in_reverse():
    client = FakeClient(echo, hold=True)

    def jobs():
        yield from "abc"
        for job_id in reversed(client.held):
            client.finish(job_id)

    assert [result.stdout for result in client.map(jobs())] == ["a", "b", "c"]


def test_a_wait_takes_as_many_requests_for_many_jobs_as_for_few(monkeypatch):
    def requests_while_waiting(count):
        client, requests = FakeClient(hold=True), []
        monkeypatch.setattr(client._worker, "catch_up", lambda: None)
        updates = client.as_completed(["a"] * count).updates()
        take(updates, count)
        perform = client._connection._perform
        client._connection._perform = lambda request: requests.append(request) or perform(request)
        assert next(updates).type == "waiting"
        # A blocking read may end a moment early, and is then repeated.
        return sum("ReadStream" not in repr(request) for request in requests)

    assert 0 < requests_while_waiting(20) <= requests_while_waiting(2) + 1


def test_jobs_are_read_only_as_needed_and_added_ones_go_first():
    client = FakeClient(echo)
    results = client.as_completed(iter("abc"), max_in_flight=1)

    assert (next(results).stdout, len(client.submitted)) == ("a", 1)
    results.add("added")
    assert [result.stdout for result in results] == ["added", "b", "c"]


def test_a_job_may_be_added_in_response_to_the_last_result():
    results = FakeClient(echo).as_completed(["x"])
    seen = []
    for result in results:
        seen.append(result.stdout)
        if len(seen) < 3:
            results.add(result.stdout + "x")

    assert seen == ["x", "xx", "xxx"]


def test_a_refused_job_raises_after_the_earlier_ones_but_is_only_an_update():
    jobs = ["a", Job(code="", runtime="nothing"), "c"]
    results = FakeClient(echo).as_completed(jobs)

    assert next(results).stdout == "a"
    with pytest.raises(InvalidJob, match="no runtime 'nothing'"):
        next(results)
    updates = list(FakeClient(echo).as_completed(jobs, max_in_flight=1).updates())
    assert [each.type for each in updates] == ["queued", "finished", "error", "queued", "finished"]
    assert updates[2].job is jobs[1]
    assert isinstance(updates[2].error, InvalidJob)


def test_jobs_with_one_key_each_get_their_cases_and_result():
    job = Job(code="a", cases=[Case(name="x"), Case(name="y")], idempotency_key="k")

    updates = list(FakeClient().as_completed([job, job]).updates())

    assert [each.case.name if each.case else each.type for each in updates] == [
        *("queued", "queued"),
        *("x", "y", "finished") * 2,
    ]


def test_a_stall_is_explained_and_a_timeout_ends_it():
    updates = FakeClient(hold=True).as_completed(["a"], timeout=1.5).updates()

    assert "holds jobs" in take(updates, 2)[1].message
    with pytest.raises(WaitTimeout, match="still queued"):
        list(updates)


def test_a_full_queue_is_waited_out():
    client = FakeClient(echo, hold=True)
    scoped = client.scoped("ada", max_queued=1)
    other = scoped.submit("other")
    with pytest.raises(QueueFull):
        next(scoped.as_completed(["a"], timeout=0))
    updates = scoped.as_completed(["a"]).updates()

    assert "You may have 1 jobs queued" in next(updates).message
    client.finish(other.id)
    client.hold = False
    assert [each.type for each in updates] == ["queued", "finished"]


def test_lost_jobs_end_with_an_error():
    client = FakeClient(hold=True)
    updates = client.as_completed(["a", "b"]).updates()
    take(updates, 2)

    fakeredis.FakeRedis(server=client._transport.server).flushall()

    assert [type(each.error) for each in updates] == [NotFound, NotFound]


def test_leaving_spares_jobs_with_a_key_and_cancel_does_not():
    client = FakeClient(hold=True)
    with client.as_completed(["a", Job(code="b", idempotency_key="k")]) as results:
        updates = results.updates()
        take(updates, 2)

    assert [job.code for job in client.held.values()] == ["b"]
    results.cancel()
    assert client.held == {}
    assert list(updates) == []


def test_the_async_twin():
    async def use():
        async with AsyncFakeClient(echo).as_completed(["a", "b"], max_in_flight=1) as results:
            results.add("c")
            return [result.stdout async for result in results]

    assert asyncio.run(use()) == ["c", "a", "b"]
