"""A job with cases makes way and resumes. The runner and Redis are real, the sandboxes are not."""

import pytest

from sandpool import Case, Checker, Job
from sandpool.store import leases, stints
from sandpool_worker.execution import cases as case_runner
from tests.support.simulated_worker import SimulatedWorker, does

CHECKER = Checker(code="check", runtime="c")


def numbered(count, **actions):
    return [Case(stdin=does(prints=str(n), **actions), expected=str(n)) for n in range(count)]


def in_stints(store, handle, **options):
    """Run the job on one draining worker after another, and return them."""
    workers = []
    while handle.status() == "queued":
        workers.append(SimulatedWorker(store, **options).drained())
        assert workers[-1].take() == handle.id
    return workers


def comparable(result):
    fields = result.model_dump(exclude={"job_id", "queue_s"})
    for case, original in zip(fields["cases"], result.cases, strict=True):
        case["files"] = {path: file.read() for path, file in original.files.items()}
    return fields


def summary_of(events):
    return [event.case.name if event.case else event.type for event in events]


JOBS = {
    "verdicts": Job(code="", cases=[*numbered(2), Case(stdin=does(exit=1)), *numbered(2)]),
    "stop_on_failure": Job(
        code="",
        cases=[*numbered(2), Case(stdin=does(), expected="other"), *numbered(2)],
        stop_on_failure=True,
    ),
    "checker": Job(
        code="",
        runtime="c",
        cases=[Case(stdin=does(prints=each), compare=CHECKER) for each in ("right", "no") * 2],
    ),
    "budgets": Job(
        code="", cases=[Case(stdin=does(prints="x", times=20_000, file=f"{n}")) for n in range(6)]
    ),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_that_makes_way_after_every_case_gives_an_unbroken_runs_result(
    store, monkeypatch, job
):
    monkeypatch.setattr(case_runner, "_OUTPUT_BYTES_PER_JOB", 50_000)
    monkeypatch.setattr(case_runner, "_FILES_PER_JOB", 4)
    unbroken, worker = store.client.submit(job), SimulatedWorker(store)
    worker.take()
    broken = store.client.submit(job)

    workers = in_stints(store, broken)
    store.jump(601)
    store.reap()
    store.collect()

    runs = [[step for step in each.steps if step[0] == "{"] for each in (worker, *workers)]
    assert runs[1:] == [[run] for run in runs[0]]
    assert comparable(broken.result(0)) == comparable(unbroken.result(0))
    assert broken.result().attempts == 1


def test_a_reader_sees_one_start_and_each_case_once_as_it_ends(store):
    handle = store.client.submit("", cases=numbered(6))
    events, seen = handle.events(5), []

    for count in (3, 1, 1, 1, 1, 2):
        SimulatedWorker(store).drained().take()
        seen += [next(events) for _ in range(count)]

    assert summary_of(seen) == ["queued", "started", *"123456", "finished"]
    assert summary_of(handle.events(5, after=seen[4].id)) == [*"456", "finished"]


def test_a_stint_is_long_against_its_compile(store):
    handle = store.client.submit("", runtime="c", cases=numbered(70))

    workers = in_stints(store, handle, compile_s=10)

    assert [len(each.steps) - 1 for each in workers] == [30, 30, 10]


def test_a_job_that_has_made_way_says_so_while_it_waits(store):
    handle = store.client.submit("", cases=numbered(3))

    SimulatedWorker(store).drained().take()

    assert handle.info().message.startswith(
        "It made way for its worker to stop, after 1 of its 3 cases. No worker is running"
    )


@pytest.mark.parametrize("when", ["waiting", "making way", "resumed"])
def test_a_cancel_keeps_the_cases_of_earlier_stints(store, when):
    cases = [Case(stdin=does(prints="x", times=30_000, file=f"file {n}")) for n in range(4)]
    handle = store.client.submit("", cases=cases)
    SimulatedWorker(store).drained().take()
    worker = SimulatedWorker(store)

    def interrupt():
        worker.capacity.close()
        if when != "waiting":
            handle.cancel()
        if when == "resumed":
            worker.attempts._renew()

    worker.after_step = interrupt
    worker.take()
    assert handle.cancel() == (when == "waiting")
    store.jump(601)
    store.reap()
    store.collect()

    result = handle.result(0)
    assert (result.status, result.message) == ("cancelled", "The job was cancelled.")
    assert [case.files["made"].read() for case in result.cases] == [b"file 0", b"file 1"]
    assert (result.attempts, result.cpu_s) == (1, 1)
    assert summary_of(handle.events(0)) == ["queued", "started", "1", "2", "finished"]


def test_only_the_latest_list_of_finished_cases_is_kept(store):
    handle = store.client.submit("", cases=[Case(stdin=does(prints="x", times=30_000))] * 5)

    for _ in range(4):
        SimulatedWorker(store).drained().take()
    store.live(1)
    store.collect()

    assert len(store.blobs()) == 1
    SimulatedWorker(store).take()
    assert [len(case.stdout) for case in handle.result(0).cases] == [30_000] * 5


def test_after_a_workers_death_a_new_attempt_keeps_earlier_stints_cases(store):
    handle = store.client.submit("", cases=numbered(3))
    SimulatedWorker(store).drained().take()
    assert store.start("doomed").resumes
    assert store.live(13) == [handle.id]
    events = handle.events(5)

    SimulatedWorker(store).drained().take()
    seen = [next(events) for _ in range(6)]
    last = SimulatedWorker(store)
    last.take()

    assert summary_of(seen) == ["queued", "started", "queued", "started", "1", "2"]
    assert summary_of(events) == ["3", "finished"]
    assert (len(last.steps), handle.result().attempts) == (1, 2)


def test_a_worker_that_is_stopped_at_once_uses_an_attempt_but_keeps_the_finished_cases(store):
    handle = store.client.submit("", cases=numbered(3))
    first, second = SimulatedWorker(store), SimulatedWorker(store)
    first.after_step = first.attempts.stop_all

    first.take()
    second.take()

    assert (len(first.steps), len(second.steps), handle.result(0).attempts) == (1, 2, 2)
    assert [case.passed for case in handle.result().cases] == [True] * 3


def test_repeated_and_late_calls_change_nothing(store):
    store.client.submit("", cases=numbered(3))
    stale = store.start()
    store.run(stints.make_way(stale, "It made way."))
    waiting = store.snapshot()
    store.run(stints.make_way(stale, "It made way."))
    assert store.snapshot() == waiting

    lease = store.start()
    running = store.snapshot()
    late = stints.Progress(status="cancelled", v=1, used_s=0, used_cpu_s=0, prepared=[])
    store.run(stints.save_progress(stale, late))
    store.run(stints.make_way(stale, "It made way."))

    assert not store.finish(stale)
    assert store.snapshot() == running
    assert store.run(leases.renew([stale, lease])) == ["lost", "held"]


def test_progress_in_a_later_format_is_ignored(store):
    handle = store.client.submit("", cases=numbered(3))
    SimulatedWorker(store).drained().take()
    key = store.key(f"job:{handle.id}")
    store.raw.hset(key, "progress", store.raw.hget(key, "progress").replace(b'"v":1', b'"v":2'))

    worker = SimulatedWorker(store)
    worker.take()

    assert len(worker.steps) == 3
    assert [case.passed for case in handle.result(0).cases] == [True] * 3


def owner_with(store, max_job_s):
    store.client.set_owner("ann", max_job_s=max_job_s)
    return store.client.scoped("ann")


def assert_out_of_time(result, max_job_s):
    assert (result.status, result.limits_hit) == ("timeout", ["timeout"])
    assert f"quota of {max_job_s} s for a whole job (max_job_s)" in result.message


@pytest.mark.parametrize("makes_way", [False, True])
def test_a_jobs_time_is_its_compiles_cases_and_checkers_without_stalls_or_waiting(store, makes_way):
    case = Case(stdin=does(s=1.5, stalled_s=50, prints="right"), compare=CHECKER)
    handle = owner_with(store, 11).submit("", runtime="c", cases=[case] * 6)
    store.jump(100)

    if makes_way:
        assert len(in_stints(store, handle, compile_s=2)) == 4
    else:
        SimulatedWorker(store, compile_s=2).take()

    result = handle.result(0)  # Two compiles of 2 s, and 2 s for each case with its checker.
    assert_out_of_time(result, 11)
    assert [case.passed for case in result.cases] == [True] * 3 + [None] * 3
    assert {case.status for case in result.cases[3:]} == {"cancelled"}


def test_a_case_that_meets_its_own_timeout_is_not_blamed_on_the_quota(store):
    slow = Case(stdin=does(s=100), limits={"timeout_s": 2})
    handle = owner_with(store, 5).submit("", cases=[slow, slow, Case(stdin=does(s=0.9))])

    SimulatedWorker(store).take()

    assert handle.result(0).ok
    assert [case.status for case in handle.result().cases] == ["timeout", "timeout", "ok"]


@pytest.mark.parametrize(("compile_s", "stdout"), [(2, "so far"), (20, "")])
def test_the_quota_stops_a_job_without_cases_and_a_compile(store, compile_s, stdout):
    handle = owner_with(store, 5).submit("", runtime="c", stdin=does(s=4, prints="so far"))

    SimulatedWorker(store, compile_s=compile_s).take()

    assert_out_of_time(handle.result(0), 5)
    assert handle.result().stdout == stdout


@pytest.mark.parametrize(("declined_by", "at_once"), [("worker", False), ("a smaller one", True)])
def test_a_declined_job_is_overlooked_only_by_that_worker_and_for_a_while(
    store, declined_by, at_once
):
    store.add_worker(1)
    store.client.scoped("bob").submit("pass")
    store.client.scoped("ann").submit("pass")
    store.run(leases.decline(store.pop(), declined_by))
    anns = store.start()

    store.live(2, [anns])
    assert store.run(stints.is_awaited(anns)) == at_once
    store.live(30, [anns])
    assert store.run(stints.is_awaited(anns))
