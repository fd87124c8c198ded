"""Whatever a container sends, the worker ends with an outcome, in bounded time and memory."""

import json
import random
import tracemalloc
from collections import Counter
from dataclasses import replace

import pytest

from sandpool import Limits
from sandpool.formatting import MIB
from sandpool.models.paths import check_tree, clean_path
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.interface import EngineError, LazyBytes, Step
from sandpool_worker.sandbox.step_monitor import flood_bytes
from tests.support.fake_container import (
    BEGUN,
    DONE,
    EXIT_FIELDS,
    READY,
    FakeContainer,
    Recorder,
    exit_frame,
    file_frames,
)

LIMITS = Limits(timeout_s=2, output_bytes=1000, disk_mb=1)
STEP = Step(["program"], LIMITS, stdin=LazyBytes.of(bytes(300_000)), collect=True)
PATHS = [
    "a",
    "a/b",
    "b",
    "../up",
    "/etc/passwd",
    "a/../../up",
    "",
    ".",
    "./c",
    "c//d",
    "e/",
    "C:/f",
]
PATHS += ["a\\b", "nul\0", "\x1b[2J", "\udcff", "n" * 256, "d/" * 40 + "f"]
VALUES = [None, True, -1, 0, 9, 256, 2**62, 10**30, 0.5, float("nan"), float("inf"), [], {}]
VALUES += ["", "request", "cpu", "memory", "timeout", "link", *PATHS]
FIELDS = {
    protocol.EXIT: EXIT_FIELDS,
    protocol.FILE: {"path": "a", "size": 1},
    protocol.OMITTED: {"path": "a", "reason": "link"},
    protocol.DONE: {"held_bytes": 0},
}


def odd_frame(chance):
    kind = chance.choice(
        [*FIELDS, protocol.STDOUT, protocol.FED, protocol.DATA, chance.randbytes(1)]
    )
    fields = FIELDS.get(kind, {"a": 1})
    changed = fields | {chance.choice([*fields, "start_failure"]): chance.choice(VALUES)}
    garbage = [b"", b"9" * 5000, b"[" * 5000, b"-1", b"null", chance.randbytes(9), bytes(65536)]
    return chance.choice(
        [
            protocol.encode(kind, json.dumps(changed).encode()),
            protocol.encode(kind, json.dumps(changed).encode()),
            protocol.encode(kind, chance.choice(garbage)),
            file_frames(chance.choice(PATHS)),
            kind + chance.choice([65537, 2**32 - 1]).to_bytes(4),
            chance.choice([READY, BEGUN, DONE, exit_frame()]),
        ]
    )


def damaged_container(chance):
    """A true conversation with a few changes, cut into reads anywhere."""
    script = [
        BEGUN,
        protocol.encode(protocol.STDOUT, b"o" * 600),
        protocol.encode(protocol.FED, b"65536"),
    ]
    script += [exit_frame(), *map(file_frames, chance.sample(PATHS, 4)), DONE]
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(script))
        cut = script[at][: chance.randrange(len(script[at]) + 1)]
        changes = [[], [cut], [chance.choice(script)], [odd_frame(chance)], [odd_frame(chance)]]
        script[at : at + chance.randrange(2)] = chance.choice(changes)
    stream = b"".join(script)
    cuts = sorted(chance.randrange(len(stream) + 1) for _ in range(4))
    reads = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
    then = chance.choice([None, b"", odd_frame(chance), chance.choice(script)])
    return FakeContainer(reads, then, read_s=0.2), stream


def test_any_frames_end_in_an_outcome_within_bounds():
    seen = Counter()
    for seed in range(3000):
        (container, stream), observer = damaged_container(random.Random(seed)), Recorder()
        try:
            outcome = container.sandbox().run(STEP, observer)
        except EngineError:
            assert not stream.startswith(BEGUN), seed
            seen["refused"] += 1
            continue
        seen[outcome.exit_info.status] += 1
        assert container.now < 180, seed
        assert max(len(outcome.stdout), len(outcome.stderr)) <= LIMITS.output_bytes, seed
        assert observer.excess_bytes <= 2 * flood_bytes(STEP), seed
        assert observer.file_bytes <= MIB, seed
        assert list(map(clean_path, observer.paths)) == observer.paths, seed
        check_tree(observer.paths)
        assert (
            outcome.exit_info.message + "".join(outcome.exit_info.files_omitted)
        ).isprintable(), seed
        outcome.exit_info.model_dump_json()

    assert {"refused", "ok", "error", "timeout"} <= set(seen)
    assert not {"failed", "cancelled"} & set(seen)


OMITTED = protocol.encode_json(protocol.OMITTED, path="p" * 60_000, reason="link")
ENDLESS = {
    "output": ([], protocol.encode(protocol.STDOUT, bytes(65536)), "output_limit"),
    "empty-output": ([], protocol.encode(protocol.STDOUT), "timeout"),
    "requests-for-input": ([], protocol.encode(protocol.FED, b"999999999"), "timeout"),
    "silence": ([], b"", "timeout"),
    "one-huge-frame": ([b"O\xff\xff\xff\xff"], bytes(65536), "error"),
    "omissions": ([exit_frame()], OMITTED, "error"),
    "one-huge-file": (
        [exit_frame(), protocol.encode_json(protocol.FILE, path="a", size=2**40)],
        protocol.encode(protocol.DATA, bytes(65536)),
        "error",
    ),
    "silence-after-the-exit": ([exit_frame()], b"", "error"),
}


@pytest.mark.parametrize(("start", "then", "status"), ENDLESS.values(), ids=ENDLESS)
def test_an_endless_stream_is_cut_off_and_not_held(start, then, status):
    container = FakeContainer([BEGUN, *start], then, read_s=0.02)
    sandbox = container.sandbox()

    tracemalloc.start()
    try:
        outcome = sandbox.run(STEP, Recorder())
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (outcome.exit_info.status, container.now < 60, peak_bytes < 8 * MIB) == (
        status,
        True,
        True,
    )
    assert not sandbox.reset()
    sandbox.close()
    assert container.destroyed == [True]


def test_no_more_files_are_taken_than_may_leave():
    files = b"".join(file_frames(f"f{number}") for number in range(1500))
    observer = Recorder()

    FakeContainer([BEGUN, exit_frame(), files, DONE]).sandbox().run(STEP, observer)

    assert len(observer.paths) == 1000


def test_a_container_that_reads_slowly_cannot_put_off_the_deadline():
    container = FakeContainer([BEGUN], b"", send_s=25)

    outcome = container.sandbox().run(STEP, Recorder())

    assert outcome.exit_info.status == "timeout"
    assert container.sent == [protocol.RUN, protocol.STDIN]
    assert container.now < 55


def test_a_program_that_ends_while_its_input_is_sent_keeps_its_result():
    class Leaving(FakeContainer):
        def send(self, data):
            if data.startswith(protocol.STDIN):
                raise protocol.BrokenChannel("its container ended")

    container = Leaving([BEGUN, exit_frame(), DONE])

    assert container.sandbox().run(STEP, Recorder()).exit_info.status == "ok"


def test_a_container_that_dies_between_a_compile_and_a_run_is_the_programs_result():
    sandbox = FakeContainer([BEGUN, exit_frame(), DONE]).sandbox()
    sandbox.run(replace(STEP, collect=False), Recorder())

    assert sandbox.run(STEP, Recorder()).exit_info.status == "error"


def test_a_slow_blob_store_does_not_count_against_the_program():
    container = FakeContainer([BEGUN, exit_frame(), file_frames("a"), file_frames("b"), DONE])

    class Slow(Recorder):
        def on_file(self, path, chunks):
            container.now += 500

    assert container.sandbox().run(STEP, Slow()).exit_info.status == "ok"


def test_a_false_report_of_memory_in_use_buys_no_more_than_the_workspace_holds():
    lie = protocol.encode_json(protocol.DONE, held_bytes=2**40)
    container = FakeContainer([BEGUN, exit_frame(), lie, BEGUN, exit_frame(), DONE])
    sandbox = container.sandbox()

    for _ in range(2):
        sandbox.run(replace(STEP, collect=False), Recorder())

    assert container.size.memory_bytes <= (LIMITS.memory_mb + LIMITS.disk_mb + 4) * MIB


@pytest.mark.parametrize("start", [[BEGUN], [BEGUN, exit_frame()]], ids=["running", "collecting"])
@pytest.mark.parametrize(("death", "status"), [("program", "error"), ("memory", "memory_limit")])
def test_a_container_that_dies_after_the_start_is_the_programs_result(start, death, status):
    container = FakeContainer(start)
    container.death = death

    assert container.sandbox().run(STEP, Recorder()).exit_info.status == status


def test_a_container_that_was_ended_from_outside_is_our_failure():
    container = FakeContainer([BEGUN])
    container.death = EngineError("stopped from outside")

    with pytest.raises(EngineError, match="outside"):
        container.sandbox().run(STEP, Recorder())
