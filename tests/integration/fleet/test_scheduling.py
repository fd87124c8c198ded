import signal
from itertools import islice

from sandpool import Case, Job
from sandpool.settings import Settings
from sandpool_worker.admission import size_worker
from sandpool_worker.sandbox.interface import Host
from tests.support.programs import await_attempt, hold, release, submit_held
from tests.support.waiting import eventually, until_output


def in_order_of_start(handles):
    for handle in handles.values():
        handle.result(90)
    return sorted(handles, key=lambda name: handles[name].info().started_at)


def test_priorities_go_in_order_and_runtimes_take_turns_within_one(fleet):
    names = ["low python 1", *(f"normal {r} {n}" for r in ("python", "bash") for n in (1, 2))]
    handles = {
        name: fleet.client.submit("", priority=name.split()[0], runtime=name.split()[1])
        for name in [*names, "high python 1"]
    }

    fleet.start_worker(slots=1, warm=0)

    assert in_order_of_start(handles) == [
        *("high python 1", "normal python 1", "normal bash 1"),
        *("normal python 2", "normal bash 2", "low python 1"),
    ]


def test_a_low_job_with_cases_lends_its_slot_to_urgent_jobs_alone_and_waits_for_them(fleet):
    client = fleet.client
    fleet.start_worker(slots=1, warm=0)
    code = "import time; print(time.time()); time.sleep(0.05)"
    batch = client.submit(code, cases=[Case()] * 1000, priority="low")
    next(event for event in batch.events(60) if event.type == "case")
    also_low = client.submit("pass", priority="low")

    urgent = "import time; print(time.time()); time.sleep(1); print(time.time())"
    visits = [client.submit(urgent, priority=priority) for priority in ("high", "normal")]
    spans = [[float(word) for word in visit.result(60).stdout.split()] for visit in visits]
    resumed = (event.case for event in batch.events(60) if event.type == "case")
    next(case for case in resumed if float(case.stdout) > spans[1][1])

    assert also_low.status() == "queued"
    batch.cancel()
    starts = [float(case.stdout) for case in batch.result(60).cases]
    assert spans[0][1] < spans[1][0]
    # The case that was under way when the slot was taken may overlap.
    assert all(sum(begin < start < end for start in starts) <= 1 for begin, end in spans)
    assert also_low.result(60).ok


def test_a_slot_is_not_lent_beyond_the_memory_or_during_a_drain(fleet):
    client = fleet.client
    worker = fleet.start_worker(slots=1, warm=0, worker_memory_mb=400)
    small, large = {"memory_mb": 128}, {"memory_mb": 300}
    code = "import time; time.sleep(0.05)"
    lender = client.submit(code, cases=[Case()] * 1000, priority="low", limits=small)
    cases = (event for event in lender.events(60) if event.type == "case")

    next(cases)
    too_large = client.submit("pass", priority="high", limits=large)
    assert len(list(islice(cases, 30))) == 30  # Longer than it takes to see an urgent job.
    assert too_large.status() == "queued"
    too_large.cancel()
    assert client.run("pass", priority="high", limits=small, timeout=60).ok

    worker.signal(signal.SIGTERM)
    eventually(lambda: "Draining" in worker.log)
    late = client.submit("pass", priority="high", limits=small)

    assert worker.process.wait(60) == 0
    assert (lender.status(), lender.info().attempts) == ("queued", 1)
    assert (late.status(), late.info().attempts) == ("queued", 0)


def test_a_job_that_is_tried_again_borrows_a_slot_too(fleet):
    first = fleet.start_worker(slots=1, warm=0)
    held = hold(fleet.client, priority="low")
    lender = fleet.client.submit("import time; time.sleep(1)", cases=[Case()] * 500, priority="low")
    fleet.start_worker(slots=1, warm=0)
    eventually(lambda: lender.status() == "running")

    first.stop()

    await_attempt(held, 2)
    assert lender.status() == "running"


def test_a_cancel_stops_a_running_job_and_keeps_its_output(fleet):
    fleet.start_worker(slots=1, warm=0)
    running, queued = hold(fleet.client), submit_held(fleet.client)

    assert queued.cancel()
    assert running.cancel()

    assert (queued.result(0).status, queued.result().attempts) == ("cancelled", 0)
    assert (running.result(30).status, running.result().stdout) == ("cancelled", "held\n")
    eventually(lambda: not fleet.containers())


def test_a_worker_starts_no_more_than_its_memory_holds_and_starves_no_large_job(fleet):
    client = fleet.client
    fleet.start_worker(slots=3, warm=0, worker_memory_mb=400)
    too_large = client.submit("pass", limits={"memory_mb": 512})
    first = hold(client, memory_mb=128)
    large = client.submit("pass", limits={"memory_mb": 300})
    eventually(lambda: "hold the memory" in large.info().message)
    assert "no worker has over 400" in too_large.info().message
    too_large.cancel()

    # A job that has stopped waiting for memory holds up no other.
    large.cancel()
    assert client.run("pass", limits={"memory_mb": 64}, timeout=60).ok
    assert first.status() == "running"

    small = Job(code="", runtime="bash", limits={"memory_mb": 128})
    large = client.submit("pass", limits={"memory_mb": 300})
    stream = client.submit_batch([small] * 5).handles()
    eventually(lambda: "hold the memory" in large.info().message)
    first.cancel()

    order = in_order_of_start({"large": large, **dict(enumerate(stream))})
    assert order[-1] != "large"
    assert large.info().started_at >= first.info().finished_at


def test_slots_default_from_the_cores_as_far_as_the_memory_goes():
    assert size_worker(Settings(), Host(cpus=8, memory_mb=32_000)).slots == 8
    assert size_worker(Settings(), Host(cpus=8, memory_mb=2_000)).slots == 2
    assert size_worker(Settings(), Host(cpus=8, memory_mb=600)).slots == 1


def test_sigterm_drains_a_worker_and_a_second_hands_its_jobs_back(fleet):
    client = fleet.client
    first = fleet.start_worker(slots=2, warm=1)
    finishing = hold(client)
    eventually(lambda: client.status().workers[0].warm)

    first.signal(signal.SIGTERM)
    eventually(lambda: client.status().workers[0].state == "draining")
    later = submit_held(client)
    eventually(lambda: len(fleet.containers()) == 1)
    assert "draining" in later.info().message
    release(fleet)

    assert first.process.wait(60) == 0
    assert (finishing.result(0).status, finishing.result().attempts) == ("ok", 1)
    assert (later.info().attempts, client.status().workers, fleet.containers()) == (0, [], [])

    second = fleet.start_worker(warm=0)
    until_output(later, "held")
    second.signal(signal.SIGTERM)
    eventually(lambda: "Draining" in second.log)
    second.signal(signal.SIGTERM)

    assert second.process.wait(60) == 0
    assert (later.status(), fleet.containers()) == ("queued", [])
    fleet.start_worker(warm=0)
    await_attempt(later, 2)
