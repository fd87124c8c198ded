"""Quotas as a scoped client meets them, on a real Redis."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandpool import (
    Case,
    Checker,
    Client,
    ConfigError,
    IdempotencyConflict,
    InvalidJob,
    Job,
    Limits,
    NewerFormat,
    NotFound,
    QueueFull,
    QuotaExceeded,
    Quotas,
    SessionRefused,
)
from sandpool.store import owners, sessions
from sandpool.store.sessions import SessionSpec
from tests.support.costly_jobs import deep_path

CEILINGS = {
    "max_memory_mb": 64,
    "max_timeout_s": 2.5,
    "max_priority": "low",
    "runtimes": ["python", "bash"],
}


@pytest.fixture
def ann(store):
    return store.client.scoped("ann")


@pytest.fixture
def operator(store):
    """It shares no cache with `ann`."""
    with Client(store.settings.redis_url, namespace=store.namespace) as client:
        yield client


def refusal(call, *args, **fields):
    with pytest.raises(QuotaExceeded) as caught:
        call(*args, **fields)
    assert f"`{caught.value.quota}`" in str(caught.value)
    return caught.value


def judged(**checker):
    return [Case(), Case(compare=Checker(code="", **checker))]


def test_an_owners_own_value_wins_and_can_be_unset_or_lift_the_default(operator):
    assert operator.default_quotas() == Quotas()
    operator.set_default_quotas(max_running=2, max_queued=10, max_timeout_s=5)

    made = operator.set_owner("ann", max_running=4, max_queued="unlimited", runtimes=["c"])
    changed = operator.set_owner("ann", max_running=None, runtimes="unlimited", weight=3)

    assert made.quotas == Quotas(max_running=4, max_timeout_s=5, runtimes=["c"])
    assert changed.quotas == Quotas(max_running=2, max_timeout_s=5, weight=3)
    assert changed.overrides == ["max_queued", "runtimes", "weight"]
    assert changed.created_at == made.created_at
    assert operator.set_default_quotas(max_running=None, max_queued=None) == Quotas(max_timeout_s=5)


@pytest.mark.parametrize(
    ("name", "quotas", "why"),
    [
        ("a b", {}, "An owner is"),
        ("", {"max_queued": 1}, "An owner is"),
        ("ann", {"max_runing": 1}, "choose from max_running"),
        ("ann", {"max_queued": 1, "max_running": -1}, "max_running"),
        ("ann", {"max_running": 1.5}, "max_running"),
        ("ann", {"max_running": True}, "max_running"),
        ("ann", {"max_memory_mb": 4}, "max_memory_mb"),
        ("ann", {"max_timeout_s": float("nan")}, "max_timeout_s"),
        ("ann", {"max_requests_per_s": 0}, "max_requests_per_s"),
        ("ann", {"max_priority": "top"}, "max_priority"),
        ("ann", {"runtimes": "python"}, "runtimes"),
        ("ann", {"runtimes": []}, "runtimes"),
        ("ann", {"runtimes": ["a,weight=9"]}, "runtimes"),
    ],
)
def test_a_bad_quota_changes_nothing(store, name, quotas, why):
    with pytest.raises(ConfigError, match=why):
        store.client.set_owner(name, **quotas)
    assert store.keys() == set()


def test_a_scoped_client_reads_only_its_own_owner_and_changes_none(store, ann):
    store.client.set_owner("bob", max_queued=1)
    ann.submit_batch(["1", "2", "3"])
    store.start()

    (own,) = ann.owners()

    assert own == ann.owner("ann") == store.client.owner("ann")
    assert (own.running, own.queued, own.created_at) == (1, 2, None)
    for client, name in ((ann, "bob"), (store.client, "nobody")):
        with pytest.raises(NotFound):
            client.owner(name)
    for change in (lambda: ann.set_owner("ann", max_queued=9), ann.set_default_quotas):
        with pytest.raises(ConfigError, match="scoped"):
            change()


def test_every_named_owner_is_listed_across_pages(store):
    names = [f"owner-{number:03}" for number in range(400)]
    for name in reversed(names):
        store.run(owners.set_quotas(name, {}))

    assert [owner.name for owner in store.client.owners()] == names


def test_a_later_releases_owner_is_not_misread(store):
    store.client.set_owner("ann")
    store.raw.hset(store.key("owner:ann"), "v", 99)

    with pytest.raises(NewerFormat):
        store.client.owner("ann")


@pytest.mark.parametrize(
    ("fields", "quota", "where"),
    [
        ({"limits": Limits(memory_mb=65)}, "max_memory_mb", "limits.memory_mb is 65"),
        ({"limits": Limits(memory_mb=10**6)}, "max_memory_mb", "limits.memory_mb is 1000000"),
        ({"limits": Limits(timeout_s=30)}, "max_timeout_s", "limits.timeout_s is 30, over"),
        ({"priority": "normal"}, "max_priority", "priority is normal"),
        ({"runtime": "c"}, "runtimes", "choose from python, bash"),
        ({"cases": [Case(), Case(limits=Limits(timeout_s=3))]}, "max_timeout_s", "cases[1]"),
        ({"cases": judged(limits=Limits(memory_mb=512))}, "max_memory_mb", "cases[1]: compare"),
        ({"cases": judged(runtime="c")}, "runtimes", "cases[1]: compare"),
    ],
)
def test_a_new_ceiling_refuses_at_once_and_only_its_owner(
    store, operator, ann, fields, quota, where
):
    first = ann.submit("1")
    operator.set_owner("ann", **CEILINGS)
    job = Job(code="1", **fields)

    errors = [refusal(ann.submit, job), refusal(ann.submit_batch, ["1", job])]
    errors.append(refusal(ann.submit, job, idempotency_key="new"))

    for error in errors:
        assert (error.quota, error.retry_after_s) == (quota, None)
        assert isinstance(error, InvalidJob)
        assert where in str(error)
    assert str(errors[1]).startswith("jobs[1]: ")
    assert [info.id for info in ann.jobs()] == [first.id]
    if job.limits.memory_mb < 10**6:
        assert store.client.scoped("bob").submit(job).status() == "queued"


def test_a_raised_ceiling_admits_at_once(operator, ann):
    operator.set_owner("ann", max_memory_mb=64)
    refusal(ann.submit, "1", limits=Limits(memory_mb=128))
    operator.set_owner("ann", max_memory_mb=128)
    assert ann.submit("1", limits=Limits(memory_mb=128)).status() == "queued"
    operator.set_owner("ann", max_memory_mb=None)
    assert ann.submit("1").job().limits.memory_mb == 512


@pytest.mark.parametrize("files", [0, 300], ids=["inline spec", "spec as a blob"])
def test_a_ceiling_lowers_the_defaults_in_the_stored_job(store, operator, ann, files):
    operator.set_default_quotas(**CEILINGS)
    many = {deep_path(number): "" for number in range(files)}
    job = Job(code="1", cases=judged(), files=many)

    handle = ann.submit(job, metadata={"a": 1})

    stored = handle.job()
    for limits in (stored.limits, stored.cases[1].compare.limits):
        assert (limits.memory_mb, limits.timeout_s) == (64, 2.5)
    assert stored.priority == "low"
    assert store.raw.hget(store.key(f"job:{handle.id}"), "v") == (b"2" if files else b"1")
    assert store.client.submit("1").job().limits.memory_mb == 512


def test_a_ceiling_above_a_default_raises_nothing(operator, ann):
    operator.set_owner("ann", max_memory_mb=10**6, max_timeout_s=100, max_priority="high")

    job = ann.submit("1").job()

    assert (job.limits.memory_mb, job.limits.timeout_s, job.priority) == (512, 30, "normal")
    with pytest.raises(InvalidJob, match="ceiling of 8192 for runtime"):
        ann.submit("1", limits=Limits(memory_mb=9000))


def test_runtimes_shows_an_owner_its_own_defaults_and_ceilings(store, operator, ann):
    everybodys = ann.runtimes()
    operator.set_owner("ann", **CEILINGS)

    shown = ann.runtimes()

    assert set(shown) == {"python", "bash"}
    for limits in (shown["bash"].limits, shown["bash"].ceilings):
        assert (limits.memory_mb, limits.timeout_s) == (64, 2.5)
    assert store.client.runtimes() == everybodys


@pytest.mark.parametrize("fields", [{"cases": judged()}, {"limits": Limits(memory_mb=256)}])
def test_a_repeated_idempotency_key_matches_whatever_the_quotas_have_become(operator, ann, fields):
    job = Job(code="1", idempotency_key="key", **fields)
    first = ann.submit(job)

    operator.set_owner("ann", **CEILINGS, max_queued=1)

    assert ann.submit(job).id == first.id
    with pytest.raises(IdempotencyConflict):
        ann.submit(job, code="2")


def test_a_retry_meets_its_owners_quotas_whoever_asks(store, operator, ann):
    large, small, early = (ann.submit("1", limits=Limits(memory_mb=mb)) for mb in (128, 64, 128))
    ann.cancel([large.id, small.id, early.id])
    again = early.retry()
    operator.set_owner("ann", max_memory_mb=64, max_queued=1)

    for client in (ann, operator):
        assert "submit the job anew" in str(refusal(client.job(large.id).retry))
        assert refusal(client.job(small.id).retry).quota == "max_queued"
        assert client.job(early.id).retry().id == again.id
    again.cancel()
    assert small.retry().status() == "queued"


def test_max_queued_is_a_full_queue_that_names_its_quota(store, operator, ann):
    operator.set_owner("ann", max_queued=3)
    ann.submit_batch(["1", "2"])

    full = refusal(ann.submit_batch, ["3", "4"])
    never = refusal(ann.submit_batch, ["1"] * 4)

    assert isinstance(full, QueueFull)
    assert full.retry_after_s > 0
    copy = pickle.loads(pickle.dumps(full))
    assert (str(copy), copy.quota, copy.retry_after_s) == (str(full), *full.args[1:])
    assert not isinstance(never, QueueFull)  # Waiting cannot help.
    store.start()
    ann.submit_batch(["3", "4"])


def test_a_scoped_clients_own_bound_holds_beside_the_quota(store, operator):
    operator.set_owner("ann", max_queued=3)
    bounded = store.client.scoped("ann", max_queued=1)
    bounded.submit("1")

    with pytest.raises(QueueFull) as caught:
        bounded.submit("2")

    assert not isinstance(caught.value, QuotaExceeded)


def test_clients_that_race_never_exceed_max_queued(store, operator):
    operator.set_owner("ann", max_queued=7)

    def submit(_):
        try:
            return operator.scoped("ann").submit("1")
        except QuotaExceeded:
            return None

    with ThreadPoolExecutor(8) as pool:
        accepted = list(filter(None, pool.map(submit, range(40))))

    assert len(accepted) == operator.owner("ann").queued == 7


def test_an_owner_pays_one_round_trip_for_a_job_while_its_quotas_stay(store, ann, monkeypatch):
    store.client.set_owner("ann", **CEILINGS, max_queued=9)
    bob = store.client.scoped("bob")
    ann.submit("1")
    sent, send = [], store.raw.evalsha
    monkeypatch.setattr(store.raw, "evalsha", lambda *args: sent.append(args[2]) or send(*args))

    ann.submit("2"), bob.submit("3")

    assert [name for name in sent if name != "published"] == ["submit", "submit"]


def open_record(store, id, owner="ann"):
    spec = SessionSpec(runtime="python", limits={}, idle_timeout_s=60)
    store.run(sessions.create(id, "worker", spec, 60, {}), owner=owner)


def test_max_sessions_counts_one_owners_open_sessions(store):
    store.client.set_default_quotas(max_sessions=1)
    open_record(store, "first")
    open_record(store, "first")  # As after a lost reply.
    open_record(store, "other", owner="bob")

    error = refusal(open_record, store, "second")

    assert isinstance(error, SessionRefused)
    assert error.retry_after_s > 0
    store.run(sessions.end("first", "it was closed"))
    open_record(store, "second")


def test_a_session_that_was_evicted_or_never_opened_stops_counting(store):
    store.client.set_owner("ann", max_sessions=1)
    open_record(store, "evicted")
    store.raw.delete(store.key("session:evicted"))
    open_record(store, "never opened")
    store.jump(61)
    open_record(store, "opening")
    store.run(sessions.send("opening", "call", sessions.CallRequest(kind="open"), {}), owner="ann")
    store.jump(61)

    assert refusal(open_record, store, "third").quota == "max_sessions"


def test_a_call_on_an_open_session_meets_a_new_ceiling(store, operator, ann):
    spec = SessionSpec(runtime="python", limits={"timeout_s": 30}, idle_timeout_s=60)
    store.run(sessions.create("id", "worker", spec, 60, {}), owner="ann")
    session = ann.session(id="id")
    operator.set_owner("ann", max_timeout_s=2)

    for timeout_s in (3, 10**6):
        error = refusal(session.run, "1", limits=Limits(timeout_s=timeout_s))
        assert error.quota == "max_timeout_s"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(session.run, "1")
        (message,) = store.run(sessions.receive("worker", b"0-0", 3))
        store.run(sessions.end("id", "it was closed"))

    assert json.loads(message.request_json)["limits"] == {"timeout_s": 2}


@pytest.mark.parametrize(
    ("options", "quota"),
    [
        ({"runtime": "c"}, "runtimes"),
        ({"limits": Limits(memory_mb=65)}, "max_memory_mb"),
        ({"limits": Limits(timeout_s=10**6)}, "max_timeout_s"),
        ({"lifetime_s": 61}, "max_session_s"),
    ],
)
def test_a_session_over_a_ceiling_is_refused_with_or_without_workers(operator, ann, options, quota):
    ann.runtimes()
    operator.set_owner("ann", **CEILINGS, max_session_s=60)

    assert refusal(ann.session, **options).quota == quota


def waits(store, count, owner="ann"):
    return [store.run(owners.count_request(), owner=owner)[1] for _ in range(count)]


@pytest.mark.parametrize(
    ("rate", "burst", "wait_s"), [(4, 4, 0.25), (3, 3, 0.333), (0.1, 1, 10), (1.5, 1, 0.333)]
)
def test_a_rate_allows_a_seconds_requests_at_once_and_then_paces(store, rate, burst, wait_s):
    store.client.set_default_quotas(max_requests_per_s=rate)

    assert waits(store, burst + 2) == [0] * burst + [wait_s] * 2
    assert waits(store, 1, "bob") == [0]
    store.jump(wait_s)
    assert [wait == 0 for wait in waits(store, 2)] == [True, False]
    store.jump(1000)
    assert not store.keys("rate:*")


def test_a_new_rate_forgives_the_wait_of_the_old(store):
    assert store.run(owners.count_request(), owner="ann") is None
    store.client.set_owner("ann", max_requests_per_s=0.001)
    assert waits(store, 2) == [0, 1000]

    store.client.set_owner("ann", max_requests_per_s=2)

    assert waits(store, 3) == [0, 0, 0.5]
