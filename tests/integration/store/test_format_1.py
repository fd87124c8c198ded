"""What format 1 left in Redis and in the blob store must always open.

Never write the fixture anew: users' Redis servers hold records like these. Its strings are bytes,
as Latin-1.
"""

import json
from pathlib import Path

import pytest

from sandpool import Limits, QueueFull
from sandpool.store import leases, webhooks
from sandpool.store.leases import Lease
from sandpool.store.records import JobSpec
from sandpool_worker.webhooks.standard import body_of
from tests.support.store import DAY_S, printed

GOLDEN = json.loads((Path(__file__).parent / "fixtures/format_1.json").read_text())
OWNED = json.loads((Path(__file__).parent / "fixtures/format_1_owned.json").read_text())
IDS = GOLDEN["ids"]
HOOK = "http://127.0.0.1:1/never-sent"


def as_bytes(fields):
    return {name: value.encode("latin-1") for name, value in fields.items()}


def load(store, golden):
    raw = store.raw
    raw.now_ms = golden["now_ms"]
    writers = {
        "string": raw.set,
        "hash": lambda key, fields: raw.hset(key, mapping=as_bytes(fields)),
        "set": lambda key, members: raw.sadd(key, *members),
        "list": lambda key, items: raw.rpush(key, *items),
        "zset": raw.zadd,
        "stream": lambda key, entries: [
            # Not their own ids, which may lie in this machine's future.
            raw.xadd(key, as_bytes(fields), f"1-{number}")
            for number, fields in enumerate(entries.values())
        ],
    }
    for name, described in golden["keys"].items():
        ((kind, content),) = described.items()
        writers[kind](store.key(name), content)
    for name, content in as_bytes(golden["blobs"]).items():
        (store.blob_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (store.blob_dir / name).write_bytes(content)
    return store


@pytest.fixture
def old(store):
    return load(store, GOLDEN)


def test_a_finished_job_opens_with_its_blobs_and_cases(old):
    result = old.result(IDS["finished"])

    assert (result.status, result.exit_code, result.limits_hit) == ("ok", 0, ["disk"])
    assert (result.wall_s, result.cpu_s, result.peak_memory_mb) == (0.25, 0.125, 9.5)
    assert (result.attempts, result.queue_s, result.metadata) == (1, 2, {"order": 17})
    assert (result.stdout, result.stderr_bytes) == ("large output\n", b"bad \xff byte")
    assert result.files["out/plot.png"].read() == b"\x89PNG"
    (case,) = result.cases
    assert (case.name, case.passed, case.score, case.stdout) == ("one", True, 1, "1\n")
    assert case.files["case.txt"].read() == b"of a case"


def test_a_queued_job_can_be_taken_with_all_its_inputs(old):
    assert old.pop() == IDS["queued"]
    spec = JobSpec.model_validate_json(old.run(leases.peek(IDS["queued"])).spec_json)

    assert (spec.source.data, spec.stdin.data.decode()) == (b"print(input())", "héllo")
    assert (spec.args, spec.env, spec.files["in.txt"].data) == (["-v"], {"A": "b"}, b"text")
    assert (spec.run_limits.timeout_s, spec.run_limits.memory_mb) == (5, 64)
    with old.folder.open(spec.files["in.png"].digest) as blob:
        assert blob.read() == b"\x89PNG"
    assert old.finish(old.run(leases.claim(IDS["queued"], "new-worker")))


def test_a_job_can_be_read_back_with_later_fields_at_their_defaults(old):
    job = old.client.job(IDS["queued"]).job()

    assert (job.code, job.stdin.decode(), job.priority) == ("print(input())", "héllo", "high")
    assert (job.files["in.txt"], job.files["in.png"].read()) == (b"text", b"\x89PNG")
    assert (job.compile_args, job.stack_kb, job.max_file_kb) == ([], None, None)
    assert (job.merge_stderr, job.webhook_format) == (False, None)


def test_an_idempotency_key_still_knows_its_job(old):
    again = old.submit(
        "print(input())",
        stdin="héllo",
        args=["-v"],
        env={"A": "b"},
        files={"in.png": old.result(IDS["finished"]).files["out/plot.png"], "in.txt": "text"},
        limits=Limits(timeout_s=5, memory_mb=64),
        priority="high",
        start_within_s=3600,
        idempotency_key="job-key",
    )
    assert again == IDS["queued"]


def test_a_running_job_can_be_followed_and_finished(old):
    events = old.client.job(IDS["running"]).events(5)
    seen = [next(events) for _ in range(3)]
    assert [(e.type, e.text) for e in seen] == [
        ("queued", ""),
        ("started", ""),
        ("output", "live\n"),
    ]

    assert old.finish(Lease(IDS["running"], IDS["lease"], 1, 0), printed("live\n"))
    assert next(events).result.stdout == "live\n"


def test_a_batch_goes_on_to_its_end(old):
    batch = old.client.batch(IDS["batch"])
    assert (batch.progress().finished, batch.progress().total) == (1, 2)

    assert batch.cancel() == 1

    assert [result.status for result in batch.results(0)] == ["ok", "cancelled"]
    assert batch.progress().webhook.state == "pending"


def test_a_pending_webhook_keeps_its_log_and_can_be_sent(old):
    webhook = old.client.job(IDS["finished"]).info().webhook
    assert (webhook.url, webhook.state, webhook.deliveries[0].status_code) == (HOOK, "pending", 503)

    old.jump(1)
    data = json.loads(body_of(old.run(webhooks.take(20))))["data"]

    assert (data["job_id"], data["metadata"]) == (IDS["finished"], {"order": 17})


def test_its_indexes_still_serve_the_reaper_and_the_collector(old):
    assert len(old.client.jobs()) == 5
    assert old.live(8) == [IDS["running"]]
    old.jump(DAY_S)
    old.collect()
    assert len(old.blobs()) == 1  # The input of the queued job.
    old.reap()
    assert old.status(IDS["queued"]) == "cancelled"


def test_an_owners_job_key_file_and_session_stay_its_own(store):
    ann, bob = (load(store, OWNED).client.scoped(name, max_queued=1) for name in ("ann", "bob"))
    ids = OWNED["ids"]

    assert ann.submit("pass", idempotency_key="key").id == ids["job"]
    with pytest.raises(QueueFull):
        ann.submit("pass")
    assert [job.id for job in ann.jobs()] == [ids["job"]]
    assert [(file.id, file.path, file.read()) for file in ann.files()] == [
        (ids["file"], "in.txt", b"stored")
    ]
    assert [(each.id, each.metadata) for each in ann.sessions()] == [(ids["session"], {"user": 7})]
    assert (bob.jobs(), bob.files(), bob.sessions()) == ([], [], [])
    store.jump(DAY_S)
    store.reap()
    store.collect()
    assert (ann.files(), store.blobs()) == ([], set())
