"""How samples become jobs, and what happens when a job goes wrong."""

import pickle
import threading
from itertools import count, islice

import fakeredis
import pytest
import redis

from sandpool import CaseResult, NotFound
from sandpool.grading import EvalIncomplete
from sandpool.testing import FakeClient, FakeResult
from tests.support.evals import RIGHT, WRONG, StandIn, ended, ran, reported


def test_many_samples_travel_200_to_a_job_at_low_priority_each_with_its_own_secret(files):
    files.complete(*[RIGHT] * 1500).evaluate(client := StandIn())

    assert max(len(job.cases) for job in client.jobs) == 200
    assert client.sent == list(range(1500))
    assert {(j.priority, j.limits.cpu_s, j.limits.timeout_s) for j in client.jobs} == {
        ("low", 3, 10)
    }
    assert len({case.stdin for job in client.jobs for case in job.cases}) == 1500


def test_few_samples_still_reach_every_slot(files):
    files.complete(*[RIGHT] * 40).evaluate(client := StandIn(slots=16))

    assert len(client.jobs) >= 16


def test_isolate_each_gives_every_sample_a_job_under_the_chosen_limits(files):
    files.complete(*[RIGHT] * 5)

    files.evaluate(client := StandIn(), isolate_each=True, runtime="python-data", memory_mb=99)

    shapes = [(len(job.cases), job.runtime, job.limits.memory_mb) for job in client.jobs]
    assert shapes == [(1, "python-data", 99)] * 5


def answered(job):
    """A script for the fake client, whose window of jobs is the real one."""
    return FakeResult(cases=[FakeResult(stdout=reported(case).stdout_bytes) for case in job.cases])


def test_a_slow_job_holds_up_no_other(files):
    def finish_the_first_job_last(progress):
        client.hold = not client.submitted
        for job_id, job in client.held.items():
            if job.cases[0].name != "0" or progress.done == 19:
                client.finish(job_id)

    files.complete(*[RIGHT] * 20)

    with FakeClient(answered) as client:
        result = files.evaluate(client, isolate_each=True, on_progress=finish_the_first_job_last)

    assert result.passed == 20


def test_few_jobs_are_in_flight_a_stall_is_explained_and_ctrl_c_cancels_them(files, monkeypatch):
    def interrupt(progress):
        if progress.waiting:
            raise KeyboardInterrupt(progress.waiting)

    files.complete(*[RIGHT] * 50)

    with FakeClient(hold=True) as client:
        monkeypatch.setattr(client, "status", StandIn(slots=3).status)
        with pytest.raises(KeyboardInterrupt, match="holds jobs"):
            files.evaluate(client, isolate_each=True, on_progress=interrupt)

        assert [job.status for job in client.jobs()] == ["cancelled"] * 6


def test_ctrl_c_in_the_middle_of_a_submission_cancels_that_job_too(files, monkeypatch):
    with FakeClient(hold=True) as client:
        fail_after_submitting(monkeypatch, KeyboardInterrupt(), nth=1)
        with pytest.raises(KeyboardInterrupt):
            files.complete(RIGHT).evaluate(client)

        assert [job.status for job in client.jobs()] == ["cancelled"]


def test_a_submission_whose_reply_is_lost_is_tried_again(files, monkeypatch):
    with FakeClient(answered) as client:
        fail_after_submitting(monkeypatch, redis.ConnectionError(), nth=2)

        assert files.complete(RIGHT, RIGHT).evaluate(client, isolate_each=True).passed == 2
        assert len(client.jobs()) == 2


def test_a_submission_to_a_full_queue_is_tried_again(files):
    files.complete(RIGHT, RIGHT)

    with FakeClient(answered, hold=True) as client:
        result = files.evaluate(
            client.scoped("course", max_queued=1),
            isolate_each=True,
            on_progress=lambda _: client.finish_all(),
        )

    assert result.passed == 2


def fail_after_submitting(monkeypatch, error, nth):
    """Redis queues the nth job, but the client gets `error` in place of the reply."""
    evalsha, submissions = fakeredis.FakeRedis.evalsha, count(1)

    def failing(*args):
        reply = evalsha(*args)
        if isinstance(reply, list) and reply[:1] == [b"accepted"] and next(submissions) == nth:
            raise error
        return reply

    monkeypatch.setattr(fakeredis.FakeRedis, "evalsha", failing)


def sleeping(for_s):
    """A client whose cases run out of wall time unless they have this much of it."""

    def asleep(case):
        return CaseResult(name=case.name, status="timeout", stdout_bytes=b"started\n")

    return StandIn(lambda job: ran(job, asleep if job.limits.timeout_s < for_s else reported))


def test_a_sample_that_sleeps_gets_more_wall_time_and_no_more_cpu(files):
    files.complete(RIGHT).evaluate(client := sleeping(for_s=50))

    assert files.verdicts() == ["passed"]
    assert [(job.limits.cpu_s, job.limits.timeout_s) for job in client.jobs] == [(3, 10), (3, 60)]


def test_a_sample_whose_worker_stays_too_busy_gets_no_verdict(files):
    client = StandIn(lambda job: ended("failed", "The worker was too busy."))

    with pytest.raises(EvalIncomplete, match="too busy"):
        files.complete(RIGHT).evaluate(client)


def test_a_sample_that_sleeps_through_its_second_try_has_timed_out(files):
    files.complete(RIGHT).evaluate(client := sleeping(for_s=999))

    assert (files.verdicts(), len(client.jobs)) == (["timed out"], 2)


def test_a_job_that_starts_again_counts_each_sample_once(files):
    client = StandIn(lambda job: [*islice(ran(job), 1), *ran(job)], slots=1)

    assert files.complete(RIGHT, WRONG).evaluate(client).pass_at_k == {"pass@1": 0.5}


def expired(job):
    yield from islice(ran(job), 1)
    raise NotFound("Our fault.")


def second_case_as(**fields):
    def answer(case):
        return CaseResult(name="1", **fields) if case.name == "1" else reported(case)

    return lambda job: ran(job, answer)


FAULTS = {
    "a failed job": lambda job: [*islice(ran(job), 1), *ended("failed", "Our fault.")],
    "a cancelled job": lambda job: [*islice(ran(job), 1), *ended("cancelled", "Our fault.")],
    "an expired job": expired,
    "a failed case": second_case_as(status="failed", message="Our fault."),
    "a harness that never ran": second_case_as(status="error", exit_code=1, stderr="Our fault."),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_our_fault_gives_no_figures_and_a_rerun_retries_only_its_samples(files, fault):
    files.complete(WRONG, RIGHT)

    with pytest.raises(EvalIncomplete, match=r"(?s)1 of 2 samples.*Our fault") as caught:
        files.evaluate(StandIn(FAULTS[fault], slots=1))

    assert list(pickle.loads(pickle.dumps(caught.value)).unscored) == [1]
    assert not files.results.exists()
    assert files.evaluate(client := StandIn()).pass_at_k == {"pass@1": 0.5}
    assert client.sent == [1]


def test_an_installation_that_fails_every_job_is_not_sent_them_all(files):
    client = StandIn(lambda _: ended("failed"))

    with pytest.raises(EvalIncomplete, match="100 of 100 samples"):
        files.complete(*[RIGHT] * 100).evaluate(client, isolate_each=True)

    assert len(client.jobs) < 20


def test_no_thread_outlives_the_eval(files):
    with FakeClient(answered) as client:
        before = set(threading.enumerate())

        files.complete(RIGHT).evaluate(client)

        assert set(threading.enumerate()) <= before
