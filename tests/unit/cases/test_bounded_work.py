"""What a job makes its worker do outside the sandbox is bounded, so heartbeats go on."""

import gc
import hashlib
import random
import tracemalloc
from contextlib import ExitStack
from types import SimpleNamespace

import fakeredis
import pytest

from sandpool import Compare, Limits, judge0
from sandpool.models.result import ExitInfo
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool.store.connection import Connection
from sandpool.store.outlines import BLOB_FORMAT, Outline, StoredSpec, spec_lines
from sandpool.store.records import (
    CaseSpec,
    CaseSpecs,
    Content,
    JobSpec,
    ProgramSpec,
    StoredCase,
    StoredCases,
    to_json,
)
from sandpool_worker.attempts import Attempt
from sandpool_worker.execution.cases import run_cases
from sandpool_worker.execution.context import JobContext, Stopped
from sandpool_worker.execution.judging import FullStdout, Judge
from sandpool_worker.execution.program import Program
from sandpool_worker.execution.storage import Storage
from sandpool_worker.output_stream import OutputBuffer
from sandpool_worker.sandbox.interface import StepOutcome


def context_of(engine=None, **fields):
    """For a job that is too small for the blob store."""
    spec = JobSpec(runtime="python", source=Content(), limits={}, **fields)
    attempt = Attempt(None, OutputBuffer(lambda: None))
    storage = Storage(Connection(Settings(), fakeredis.FakeRedis()), None)
    return JobContext(spec, Outline.of(spec), attempt, storage, engine, load_runtimes(None))


def live(*kinds):
    return sum(type(each) in kinds for each in gc.get_objects())


def test_output_past_the_cap_is_compared_from_its_file_until_the_job_is_cancelled():
    context = context_of()
    case = CaseSpec(name="1", expected=Content(data=b"1 2"), compare=Compare(mode="tokens"))
    with ExitStack() as cleanup:
        output = FullStdout(context, cleanup)
        output.on_output("stdout", 0, b"1")
        output.on_excess("stdout", b" " * 1_000_000 + b"2")
        assert Judge(context).judge(case, output.whole()).passed

        context.attempt.stop_reason = "cancel"

        with pytest.raises(Stopped):
            Judge(context).judge(case, output.whole())


def test_a_cases_step_is_made_without_going_through_the_jobs_files():
    looks = []

    class Path(str):
        def endswith(self, suffix):
            looks.append(self)
            return super().endswith(suffix)

    context = context_of()
    files = {Path(f"{number}.txt"): Content() for number in range(10)}
    program = Program(context, context.spec.model_copy(update={"files": files}))
    assert looks
    looks.clear()

    program.run_step([], Limits(), buffered=True)

    assert not looks


def test_only_the_current_case_is_held_as_objects():
    def run(step, observer):
        if not step.then_reset:  # It is the last case.
            held.append(live(CaseSpec, StoredCase))
        return StepOutcome(ExitInfo(status="ok", wall_s=0.5), b"", b"")

    sandbox = SimpleNamespace(run=run, was_warm=True, reset=lambda: True)
    sandbox.preload = sandbox.save = lambda *_: None
    listed = to_json(CaseSpecs(cases=[CaseSpec(name=str(number)) for number in range(100)]))
    engine = SimpleNamespace(open=lambda *_: sandbox)
    context = context_of(engine, cases=Content(data=listed.encode()))
    held, before = [], live(CaseSpec, StoredCase)

    summary = run_cases(context)

    assert len(held) == 1
    assert held[0] - before <= 2
    assert summary.wall_s == 50
    assert StoredCases.model_validate_json(summary.cases.data).cases[99].name == "99"


def test_the_checkers_of_a_large_spec_are_parsed_only_when_they_are_used():
    checker = ProgramSpec(runtime="checker", source=Content(data=b"\n"), limits={})
    spec = context_of(checkers=[checker] * 100).spec
    stored = StoredSpec.parse(BLOB_FORMAT, to_json(Outline.of(spec)))
    before = live(ProgramSpec)

    _, checkers = stored.load_apart(lambda _: b"\n".join(spec_lines(spec)))

    assert live(ProgramSpec) <= before
    assert list(checkers) == spec.checkers


@pytest.mark.parametrize("window_bytes", [0, 1, 5])
def test_a_judge0_answer_has_one_digest_in_any_size_of_window(monkeypatch, window_bytes):
    monkeypatch.setattr(judge0, "_WINDOW_BYTES", window_bytes)
    rng = random.Random(window_bytes)

    for _ in range(500):
        output = bytes(rng.choices(b"a \r\n\n", k=rng.randrange(20)))
        tidy = b"\n".join(line.rstrip() for line in output.split(b"\n")).rstrip()

        assert judge0.answer_digest(output) == hashlib.sha256(tidy).hexdigest()


def test_a_judge0_answer_is_not_split_into_all_its_lines():
    output = b"\n" * judge0.MAX_OUTPUT_BYTES + b"x"

    tracemalloc.start()
    try:
        judge0.answer_digest(output)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak_bytes < len(output)
