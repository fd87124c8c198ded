import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandpool_worker.sandbox import pool as pool_module
from sandpool_worker.sandbox.interface import EngineError
from sandpool_worker.sandbox.pool import PoolKey, WarmPool
from tests.support.waiting import eventually


class Box:
    def __init__(self, key):
        self.key, self.alive, self.closed, self.taken = key, True, False, False

    def is_waiting(self):
        return self.alive

    def close(self):
        self.closed = True


class Yard:
    """A pool of three, its clock, and every sandbox that it has made."""

    def __init__(self, grows):
        self.now = 0.0
        self.made = []
        self.pool = WarmPool(3, 2, lambda: self.now, grows=grows)

    def make(self, key):
        self.made.append(box := Box(key))
        return box

    def take(self, key, **options):
        if box := self.pool.take(key, lambda: self.make(key), **options):
            box.taken = True
        return box

    def waiting(self):
        return sorted(box.key for box in self.made if not (box.closed or box.taken))

    def settles_at(self, keys):
        eventually(lambda: self.waiting() == list(keys) and len(self.pool) == len(keys))


@pytest.fixture
def yard(request, monkeypatch):
    monkeypatch.setattr(pool_module, "_POLL_S", 0.01)
    yard = Yard(grows=getattr(request, "param", False))
    yield yard
    yard.pool.close()
    yard.pool.join()
    assert all(box.closed != box.taken for box in yard.made)


def test_a_miss_is_followed_by_a_refill(yard):
    assert yard.take("a") is None

    yard.settles_at("aa")

    assert yard.take("a").key == "a"


def test_no_sandbox_is_handed_out_twice(yard):
    with ThreadPoolExecutor(8) as threads:
        taken = list(threads.map(lambda _: eventually(lambda: yard.take("a")), range(40)))

    assert len(set(taken)) == 40


def test_the_capacity_is_shared_with_most_for_the_busiest(yard):
    for key in "aaab":
        yard.take(key)

    yard.settles_at("aab")


def key_of(runtime, disk_mb=1):
    return PoolKey(runtime, "image", disk_mb, None)


@pytest.mark.parametrize("yard", [True], indirect=True)
def test_a_growing_pool_serves_each_of_eight_runtimes_that_take_turns(yard):
    keys = [key_of(runtime) for runtime in "abcdefgh"]
    for key in keys:
        yard.take(key)

    for key in keys * 2:
        eventually(lambda key=key: key in yard.waiting() and len(yard.pool) == 10)
        assert yard.take(key)

    yard.now += 1000
    yard.settles_at([])


@pytest.mark.parametrize("yard", [True], indirect=True)
def test_many_sizes_of_one_runtime_neither_grow_the_pool_nor_push_out_another(yard):
    yard.take(key_of("quiet"))
    for disk_mb in [*range(20)] * 2:
        yard.take(key_of("busy", disk_mb))

    yard.settles_at([*(key_of("busy", disk_mb) for disk_mb in (17, 18, 19)), key_of("quiet")])


def test_the_pool_follows_demand_and_keeps_one_only_for_a_permanent_key(yard):
    yard.take("a", permanent=True)
    yard.now += 200
    yard.take("b")
    yard.settles_at("abb")

    yard.now += 200
    yard.settles_at("ab")

    yard.now += 1000
    yard.settles_at("a")


def test_a_sandbox_that_died_while_it_waited_is_replaced_and_never_handed_out(yard):
    yard.pool.keep_one("a", lambda: yard.make("a"))
    yard.settles_at("a")

    yard.made[0].alive = False

    assert eventually(lambda: yard.take("a")).alive
    assert yard.made[0].closed


def test_the_sandboxes_of_a_stale_image_are_destroyed(yard):
    yard.take("o", permanent=True)
    yard.take("n")
    yard.settles_at("nno")

    yard.pool.retain(lambda key: key == "n")

    yard.settles_at("nn")


def test_a_sandbox_that_was_starting_when_its_image_went_stale_is_destroyed(yard):
    def make():
        yard.pool.retain(lambda key: False)
        return yard.make("a")

    yard.pool.keep_one("a", make)

    eventually(lambda: yard.made and yard.made[0].closed)
    assert len(yard.pool) == 0


def test_a_key_that_cannot_start_rests_and_holds_up_no_other(yard):
    tries = []

    def fail():
        tries.append(yard.now)
        raise EngineError("No.")

    yard.pool.keep_one("broken", fail)
    yard.take("a")
    yard.settles_at("aa")
    assert eventually(lambda: tries) == [0]

    def tried_again():
        yard.now += 1
        return tries[1:]

    assert eventually(tried_again)[0] > 10


def test_a_pool_of_no_capacity_makes_nothing():
    pool = WarmPool(0, 1)

    assert (pool.take("a", pytest.fail), len(pool)) == (None, 0)


@pytest.mark.parametrize(("nothing_runs", "at_once"), [(False, 1), (True, 3)])
def test_a_dry_pool_starts_several_at_once_only_while_no_program_runs(nothing_runs, at_once):
    asked, go, begun = threading.Semaphore(0), threading.Event(), []

    def is_idle():
        asked.release()
        return nothing_runs

    def make():
        begun.append(go.is_set())
        go.wait(30)
        return Box("a")

    pool = WarmPool(4, 1, nothing_runs=is_idle)
    for _ in range(4):
        pool.take("a", make)
    assert asked.acquire(timeout=30)
    eventually(lambda: len(begun) >= at_once)
    go.set()
    eventually(lambda: len(pool) == 4)
    pool.close()

    assert begun.count(False) == at_once
