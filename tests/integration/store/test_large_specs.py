"""A job whose spec is too large for Redis has a record of format 2, and its spec in a blob."""

import asyncio
import random
import threading

import pytest

from sandpool import Case, Checker, Job, Limits, WorkerInfo
from sandpool.store import fleet, leases, webhooks
from sandpool.store.jobs import position
from sandpool.store.outlines import Outline, ProgramOutline, StoredSpec
from sandpool.store.records import Content, JobSpec, ProgramSpec
from sandpool.testing import AsyncFakeClient, FakeResult
from sandpool_worker.sandbox.sizing import footprint_bytes
from tests.support import costly_jobs
from tests.support.store import DAY_S

LARGE = {"files": {costly_jobs.deep_path(number): "" for number in range(300)}}
WORDS = ["\x01" * 100_000]  # Six times that as JSON.


def format_of(store, job_id):
    return int(store.raw.hget(store.key(f"job:{job_id}"), "v"))


def redis_bytes(store):
    return sum(store.raw.memory_usage(store.key(name), samples=0) for name in store.snapshot())


@pytest.mark.parametrize(
    "fields",
    [
        {"stdin": "a" * 30_000, "args": ["a" * 1000] * 100},
        {"files": {f"folder/{number}.txt": f"{number:500}" for number in range(200)}},
        {"cases": [Case(stdin=str(n), compare=Checker(code="pass")) for n in range(2000)]},
    ],
    ids=["input", "files", "cases"],
)
def test_an_ordinary_job_stays_in_the_format_that_every_worker_reads(store, fields):
    job = store.submit(**fields)

    assert (format_of(store, job), store.messages()) == (1, [job])


@pytest.mark.parametrize(
    "body",
    [
        costly_jobs.checkers_with_many_paths(checkers=10, paths=200),
        costly_jobs.distinct_checkers(),
        {"code": "pass", **LARGE},
        {"code": "pass", "args": WORDS},
        {"code": "pass", "env": {"A": WORDS[0]}},
    ],
    ids=["checkers' files", "checkers", "paths", "args", "env"],
)
def test_a_large_spec_takes_little_of_redis_and_reads_back_whole(store, body):
    given = Job(**body)

    handle = store.client.submit(given)

    assert format_of(store, handle.id) == 2
    assert redis_bytes(store) < 10_000
    assert len(store.blobs()) <= 2  # The spec, and the list of cases.
    read = handle.job()
    assert (read.args, read.env, list(read.files)) == (given.args, given.env, list(given.files))
    assert [(case.compare.code, list(case.compare.files)) for case in read.cases] == [
        (case.compare.code, list(case.compare.files)) for case in given.cases
    ]
    assert "No worker is running" in handle.info().message


def test_the_specs_of_a_batch_share_a_bounded_room(store, monkeypatch):
    monkeypatch.setattr("sandpool.transport.redis.codec._SPEC_BYTES_PER_BATCH", 100_000)
    jobs = [Job(code="pass", args=["a" * 50_000])] * 19 + [Job(code="pass")]

    batch = store.client.submit_batch(jobs)

    assert [format_of(store, handle.id) for handle in batch.handles()] == [2] * 19 + [1]
    assert store.raw.hget(store.key(f"batch:{batch.id}"), "v") == b"1"
    assert redis_bytes(store) < 100_000
    assert len(store.blobs()) == 1


def test_the_spec_is_kept_while_its_job_or_a_retry_of_it_may_need_it(store):
    first = store.submit(**LARGE)
    store.jump(2 * DAY_S)
    store.collect()
    store.finish(store.start())
    again = store.client.job(first).retry()
    store.jump(2 * DAY_S)
    store.collect()

    assert format_of(store, again.id) == 2
    assert list(again.job().files) == list(LARGE["files"])

    store.finish(store.start())
    store.jump(2 * DAY_S)
    store.collect()
    assert store.blobs() == set()


def test_an_idempotency_key_knows_a_job_however_its_spec_is_stored(store, monkeypatch):
    first = store.submit(**LARGE, idempotency_key="key")
    monkeypatch.setattr("sandpool.transport.redis.codec._SPEC_BYTES_PER_JOB", 10**9)

    assert store.submit(**LARGE, idempotency_key="key") == first


def test_the_queues_of_both_formats_are_one_line(store):
    store.add_worker(4)
    jobs = [store.submit(**fields) for fields in ({}, LARGE, {}, LARGE)]
    urgent = store.submit(**LARGE, priority="high")

    assert [store.run(position(job)).ahead for job in [*jobs, urgent]] == [0, 1, 2, 3, 0]
    depths = [(queue.priority, queue.jobs) for queue in store.client.status().queues]
    assert depths == [("high", 1), ("normal", 4)]
    assert [store.run(leases.peek(job)).queue_ahead for job in [*jobs, urgent]] == [
        *(None, "queue:1:normal:python", "queue:2:normal:python", "queue:1:normal:python"),
        None,
    ]


def test_the_reaper_moves_such_a_job_on_and_its_webhook_is_sent(store, monkeypatch):
    monkeypatch.setattr("sandpool.transport.redis.context.resolve_target", lambda *_: [])
    job = store.submit(**LARGE, webhook_url="http://127.0.0.1:1/never-sent")
    assert store.pop() == job  # The message is lost.
    store.live(6)
    assert store.start().job_id == job  # And then the worker.
    assert store.live(8) == [job]

    assert store.finish(store.start())

    assert store.result(job).attempts == 2
    assert store.run(webhooks.take(20)) is not None


@pytest.mark.parametrize("shape", range(5))
def test_an_outline_keeps_the_checkers_that_decide_whether_a_worker_can_run_the_job(shape):
    chance = random.Random(shape)

    def checker():
        limits = Limits(memory_mb=chance.randint(8, 900), timeout_s=chance.randint(1, 300))
        return ProgramSpec(
            runtime=chance.choice(["python", "c"]),
            source=Content(sha256="0" * 64, blob_bytes=chance.randint(1, 400 * 2**20)),
            limits=dict(limits),
        )

    def needs(programs, runtime):
        own = [(p.limits, p.footprint_bytes) for p in programs if p.runtime == runtime]
        rows = [(it["timeout_s"], it["memory_mb"], size) for it, size in own]
        total = max(memory_mb * 2**20 + 2 * size for _, memory_mb, size in rows)
        return [*map(max, zip(*rows, strict=True)), total]

    spec = JobSpec(**dict(checker()), checkers=[checker() for _ in range(200)])
    outline, every = Outline.of(spec), list(map(ProgramOutline.of, spec.checkers))

    assert len(outline.checkers) <= 10
    assert all(needs(outline.checkers, name) == needs(every, name) for name in ("python", "c"))
    assert outline.program.footprint_bytes == footprint_bytes([spec.source.size_bytes])


def test_a_worker_can_size_up_the_job_without_the_blob_store(store):
    job = store.submit(**LARGE, limits=Limits(memory_mb=77))

    offer = store.run(leases.peek(job))
    program = StoredSpec.parse(offer.job_format, offer.spec_json).outline.program

    assert offer.needs_blobs
    assert (program.runtime, program.run_limits.memory_mb) == ("python", 77)


def test_the_job_says_so_if_no_worker_reads_its_format(store):
    sizes = dict.fromkeys(("slots", "busy", "warm", "memory_mb", "memory_free_mb"), 1000)
    released = {"name": "old", "version": "0", "started_at": 0, "state": "ready", **sizes}
    store.run(fleet.beat(WorkerInfo(**released, runtimes=["python"])))
    small, large = store.client.submit("pass"), store.client.submit("pass", **LARGE)

    assert "Every slot is busy" in small.info().message
    assert "upgrade one of them" in large.info().message


def test_the_fake_client_runs_such_a_job_with_its_script_on_the_callers_thread():
    def script(_job):
        return FakeResult(stdout=threading.current_thread().name)

    async def run():
        async with AsyncFakeClient(script) as client:
            return await client.run("pass", **LARGE)

    assert asyncio.run(run()).stdout == threading.current_thread().name
