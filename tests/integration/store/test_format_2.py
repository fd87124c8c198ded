"""What format 2 left in Redis and in the blob store must always open.

Never write the fixture anew. Its job is small, and was stored as a large one is.
"""

import json
from pathlib import Path

import pytest

from sandpool import Case, Checker, Limits
from sandpool.store import leases
from sandpool.store.outlines import StoredSpec
from tests.integration.store.test_format_1 import load
from tests.support.store import DAY_S

GOLDEN = json.loads((Path(__file__).parent / "fixtures/format_2.json").read_text())
JOB = GOLDEN["ids"]["queued"]


@pytest.fixture
def old(store):
    return load(store, GOLDEN)


def test_a_queued_job_can_be_admitted_by_its_outline_and_then_read(old):
    def read(content):
        with old.folder.open(content.digest) as blob:
            return blob.read()

    old.jump(DAY_S)
    old.collect()
    assert old.pop() == JOB
    offer = old.run(leases.peek(JOB))
    stored = StoredSpec.parse(offer.job_format, offer.spec_json)

    assert (offer.job_format, offer.needs_blobs, stored.outline.has_cases) == (2, True, True)
    assert [
        (program.runtime, program.run_limits.memory_mb, program.footprint_bytes // 1024)
        for program in stored.outline.programs
    ] == [("python", 64, 15), ("python", 512, 10), ("bash", 700, 5)]
    spec = stored.load(read)
    assert (spec.source.data, spec.args, spec.env) == (b"print(input())", ["a"], {"A": "b"})
    assert read(spec.files["in.png"]) == b"\x89PNG"
    assert [checker.source.data for checker in spec.checkers] == [b"exit(42)", b"exit 43"]
    assert old.finish(old.run(leases.claim(JOB, "new-worker")))


def test_a_job_can_be_read_back(old):
    job = old.client.job(JOB).job()

    assert (job.code, job.priority, job.files["in.txt"]) == ("print(input())", "high", b"text")
    first, second = job.cases
    assert (first.stdin, first.expected, second.compare.runtime) == (b"1", b"2", "bash")
    assert (first.compare.args, first.compare.files) == (["-v"], {"key": b"k"})


def test_an_idempotency_key_still_knows_its_job(old):
    accepts = Checker(code="exit(42)", args=["-v"], files={"key": "k"})
    rejects = Checker(code="exit 43", runtime="bash", limits=Limits(memory_mb=700))

    again = old.submit(
        "print(input())",
        args=["a"],
        env={"A": "b"},
        files={"in.png": b"\x89PNG", "in.txt": "text"},
        limits=Limits(timeout_s=5, memory_mb=64),
        cases=[Case(stdin="1", expected="2", compare=accepts), Case(compare=rejects)],
        priority="high",
        idempotency_key="job-key",
    )

    assert again == JOB
