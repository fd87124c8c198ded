"""Owners take turns, by their weights and within their max_running."""

from collections import Counter

import pytest

from sandpool import Job
from sandpool.store import fleet, leases
from tests.support.costly_jobs import deep_path
from tests.support.store import DAY_S

LARGE = {"files": {deep_path(number): "" for number in range(300)}}


def queue(store, owner, count, **fields):
    """Submit an owner's jobs, and return their ids. The owner '' is the unscoped client."""
    client = store.client.scoped(owner) if owner else store.client
    batch = client.submit_batch([Job(code="pass", **fields)] * count)
    return [handle.id for handle in batch.handles()]


def start_all(store, runtimes=("python",)):
    """Claim every job that is given a message, and finish none."""
    started = []
    while job := store.pop(runtimes):
        started.append(store.run(leases.claim(job, "worker")))
    return [lease for lease in started if lease]


def ids(started):
    return [lease.job_id for lease in started]


def why(store, job):
    return store.client.job(job).info().message


def assert_nothing_is_left(store):
    for name in list(store.workers):
        store.remove_worker(name)
    store.jump(DAY_S)
    store.reap()
    store.collect()
    assert store.leftovers() <= {"owners", "owner:ann", "quotas"}


@pytest.mark.parametrize("first", ["ann", ""])
def test_owners_alternate_and_each_keeps_its_order(store, first):
    theirs, bobs = queue(store, first, 6), queue(store, "bob", 3)

    ran = store.drain()

    assert ran == [*theirs[:2], bobs[0], theirs[2], bobs[1], theirs[3], bobs[2], *theirs[4:]]
    assert_nothing_is_left(store)


def test_a_lone_owner_has_a_message_for_every_slot_all_the_time(store):
    store.add_worker(8)
    jobs = queue(store, "ann", 40)

    for taken in range(0, 40, 8):
        assert store.messages() == jobs[taken : taken + 8]
        for job in [store.pop() for _ in range(8)]:
            store.run(leases.claim(job, "worker"))


@pytest.mark.parametrize("slots_before", [0, 4, 150])
def test_a_newcomer_waits_one_round_whatever_the_fleet_was_when_the_backlog_came(
    store, slots_before
):
    if slots_before:
        store.add_worker(slots_before, "earlier")
    backlog = queue(store, "ann", 1000)
    if slots_before:
        store.remove_worker("earlier")
    store.add_worker(4)

    (newcomer,) = queue(store, "bob", 1)
    ran = store.drain(20)

    assert ran.index(newcomer) <= 5
    assert [job for job in ran if job != newcomer] == backlog[:19]


def test_the_slots_of_a_worker_that_drains_or_lacks_the_runtime_do_not_count(store):
    store.add_worker(2)
    store.add_worker(50, "draining", state="draining")
    store.add_worker(50, "other", runtimes=["java"])

    jobs = queue(store, "ann", 20)

    assert store.messages() == jobs[:2]


def test_backlogs_in_several_runtimes_share_one_round(store):
    runtimes = ["python", "java", "bash"]
    store.add_worker(6, runtimes=runtimes)
    for runtime in runtimes:
        queue(store, "ann", 20, runtime=runtime)

    store.reap()

    assert [len(store.messages(runtime=runtime)) for runtime in runtimes] == [2, 2, 2]


def test_turns_follow_the_weights(store):
    store.client.set_default_quotas(weight=2)
    store.client.set_owner("ann", weight=5)
    owners = {job: owner for owner in ("ann", "bob", "") for job in queue(store, owner, 60)}
    store.drain(8)

    assert Counter(map(owners.get, store.drain(80))) == {"ann": 50, "bob": 20, "": 10}


def test_owners_who_keep_coming_back_do_not_starve_a_backlog(store):
    backlog, waiting = queue(store, "zed", 30), {}
    for owner in ("ann", "bob", "cy"):
        waiting[queue(store, owner, 1)[0]] = owner

    ran = []
    for _ in range(40):
        ran += store.drain(1)
        if owner := waiting.get(ran[-1]):
            waiting[queue(store, owner, 1)[0]] = owner

    assert len(set(ran) & set(backlog)) >= 10


def test_a_priority_comes_before_a_turn(store):
    low, high = queue(store, "ann", 3, priority="low"), queue(store, "bob", 3, priority="high")

    assert store.drain() == high + low


def test_a_backlog_that_no_worker_can_run_holds_up_nothing(store):
    store.add_worker(2)
    store.client.set_owner("ann", max_running=1)
    queue(store, "ann", 20, runtime="java", priority="high")

    jobs = queue(store, "ann", 3) + queue(store, "bob", 3)

    assert sorted(store.drain()) == sorted(jobs)


def test_declined_jobs_cost_only_their_own_owners_turns(store):
    store.add_worker(2)
    declined, bobs = queue(store, "ann", 50), queue(store, "bob", 5)

    taken = []
    while not set(bobs) <= set(taken):
        taken.append(job := store.pop())
        store.run(leases.decline(job, "worker") if job in declined else leases.claim(job, "worker"))

    assert len(taken) <= 12


def test_a_lost_message_holds_up_no_other_job(store):
    lost, *others = queue(store, "ann", 3)
    store.pop()

    store.reap()
    assert store.drain() == others
    store.live(4)
    assert store.drain() == [lost]


def test_cancelled_jobs_leave_no_messages_in_a_newcomers_way(store):
    store.add_worker(3)
    for job in queue(store, "ann", 20)[:-1]:
        store.client.cancel([job])

    queue(store, "bob", 1)

    assert len(store.messages()) == 2


def test_a_held_job_can_be_cancelled_or_miss_its_deadline(store):
    first, cancelled, last = queue(store, "ann", 3)
    (late,) = queue(store, "bob", 1, start_within_s=2)

    store.client.cancel([cancelled])
    store.live(5)

    assert (store.status(cancelled), store.status(late)) == ("cancelled", "cancelled")
    assert store.drain() == [first, last]
    assert_nothing_is_left(store)


def test_held_jobs_count_as_queued(store):
    store.client.set_owner("ann", max_running=0)
    first, _ = queue(store, "ann", 2, priority="high")
    store.jump(1)
    queue(store, "bob", 5)

    status = store.client.status()

    assert [(each.priority, each.jobs) for each in status.queues] == [("high", 2), ("normal", 5)]
    assert (status.queued, status.oldest_waiting.id) == (7, first)
    assert store.run(fleet.overview()).released == {("normal", "python")}


def test_max_running_holds_across_runtimes_priorities_and_formats(store):
    runtimes = ["python", "java"]
    store.add_worker(8, runtimes=runtimes)
    store.client.set_owner("ann", max_running=2)
    jobs = queue(store, "ann", 3) + queue(store, "ann", 3, runtime="java")
    jobs += queue(store, "ann", 3, priority="low")
    jobs.append(store.client.scoped("ann").submit("pass", **LARGE).id)
    bobs = queue(store, "bob", 3)

    running = [lease for lease in start_all(store, runtimes) if lease.job_id not in bobs]

    assert [store.status(job) for job in bobs] == ["running"] * 3
    for left in range(len(jobs), 0, -1):
        assert len(running) == min(left, 2)
        store.finish(running.pop(0))
        running += start_all(store, runtimes)
    assert {store.status(job) for job in jobs} == {"ok"}


def test_an_owners_freed_place_goes_to_its_most_urgent_job_and_then_its_oldest(store):
    runtimes = ["python", "java"]
    store.add_worker(4, runtimes=runtimes)
    store.client.set_owner("ann", max_running=1)
    queue(store, "ann", 1)
    running = store.start()
    low, java = queue(store, "ann", 1, priority="low"), queue(store, "ann", 1, runtime="java")
    python, high = queue(store, "ann", 1), queue(store, "ann", 1, priority="high")

    store.finish(running)

    assert store.drain(runtimes=runtimes) == high + java + python + low
    assert_nothing_is_left(store)


def test_a_retry_comes_first_but_within_max_running(store):
    store.add_worker(4)
    store.client.set_owner("ann", max_running=1)
    faulty, second, third = queue(store, "ann", 3)
    store.run(leases.give_up(store.start(), "A fault."))
    (running,) = start_all(store)

    store.live(2, renewing=[running])

    assert (running.job_id, start_all(store)) == (second, [])
    store.finish(running)
    assert store.drain() == [faulty, third]


def test_a_quota_that_changes_applies_to_the_jobs_that_wait(store):
    store.add_worker(4)
    jobs = queue(store, "ann", 8)

    store.client.set_owner("ann", max_running=1)
    assert ids(start_all(store)) == jobs[:1]
    store.client.set_owner("ann", max_running=3)
    assert ids(start_all(store)) == jobs[1:3]
    store.client.set_default_quotas(max_running=1)
    store.client.set_owner("ann", max_running=None)
    assert start_all(store) == []
    store.client.set_default_quotas(max_running=None)
    store.live(1)
    assert ids(start_all(store)) == jobs[3:]


@pytest.mark.parametrize("fate", ["its worker dies", "its record is evicted"])
def test_a_running_job_that_is_lost_frees_its_place(store, fate):
    store.add_worker(2)
    store.client.set_owner("ann", max_running=1)
    lost, waiting = queue(store, "ann", 2)
    store.start()
    if fate == "its record is evicted":
        store.raw.delete(store.key(f"job:{lost}"), store.key(f"events:{lost}"))

    store.live(8)

    assert store.drain() == ([lost, waiting] if fate == "its worker dies" else [waiting])


def test_an_evicted_held_job_is_passed_over_and_forgotten(store):
    ann = store.client.scoped("ann")
    first, evicted, last = (ann.submit("pass").id for _ in range(3))
    store.raw.delete(store.key(f"job:{evicted}"))

    assert store.drain() == [first, last]
    assert_nothing_is_left(store)


def test_a_waiting_job_says_what_holds_it_and_its_place(store):
    store.add_worker(2)
    anns = queue(store, "ann", 5)
    assert why(store, anns[4]) == "Every slot is busy (2 in all), and it is number 5 in its queue."

    bobs = queue(store, "bob", 2)
    assert why(store, bobs[1]) == (
        "Every slot is busy (2 in all), and it is number 2 in its owner's line, which takes turns "
        "with 1 other owner."
    )

    store.client.set_owner("ann", max_running=1)
    store.start()
    for place, job in enumerate(anns[1:], 1):
        assert why(store, job) == (
            "Its owner's max_running of 1 is used up, "
            f"and it is number {place} in its owner's line."
        )

    store.client.set_owner("bob", max_running=0)
    assert "max_running is 0" in why(store, bobs[0])


def commands_for_a_job(store):
    """How many Redis commands it takes to submit, claim and finish a job, and to reap."""
    store.raw.config_resetstat()
    queue(store, "owner-0", 1)
    store.drain(1)
    store.reap()
    return store.raw.info("stats")["total_commands_processed"]


@pytest.mark.parametrize("max_running", [None, 5])
def test_a_jobs_cost_grows_with_neither_the_owners_nor_their_backlogs(store, max_running):
    store.add_worker(4)
    store.client.set_default_quotas(max_running=max_running)
    queue(store, "owner-0", 20)
    store.reap()
    alone = commands_for_a_job(store)

    for number in range(1, 200):
        queue(store, f"owner-{number}", 10)

    assert commands_for_a_job(store) <= alone
