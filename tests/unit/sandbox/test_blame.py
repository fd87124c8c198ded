"""Whose fault it is when a container falls silent, dies, or reports a stall."""

from collections import deque
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from sandpool import Limits
from sandpool_worker.engines.docker.container import DockerContainer
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.engine import Capabilities, Resources
from sandpool_worker.sandbox.interface import CheckpointTooLarge, EngineError, Step
from sandpool_worker.sandbox.protocol import BrokenChannel
from sandpool_worker.sandbox.step_monitor import flood_bytes, most_stalled_s
from tests.support.fake_container import BEGUN, DONE, FakeContainer, Recorder, exit_frame

STEP = Step(["program"], Limits(timeout_s=2), collect=True)
KILLED = {"exit_code": None, "signal": 9}


def notice(**fields):
    return protocol.encode_json(protocol.NOTICE, **fields)


def silence(seconds):
    return [b""] * round(seconds * 10)


def native(reads, then=None, death="program"):
    container = FakeContainer(reads, then)
    container.capabilities, container.death = Capabilities(), death
    return container


def status_of(container):
    return container.sandbox().run(STEP, Recorder()).exit_info.status


@pytest.mark.parametrize("start", [[BEGUN], [BEGUN, exit_frame()]], ids=["running", "collecting"])
def test_silence_is_our_fault_where_the_program_cannot_stop_its_supervisor(start):
    with pytest.raises(EngineError, match="stalled"):
        status_of(native(start, b""))


@pytest.mark.parametrize(("busy_cores", "within_s"), [(1, 6), (0.2, 15)], ids=["alone", "starved"])
def test_a_program_that_crowds_out_its_supervisor_times_out(busy_cores, within_s):
    container = native([BEGUN], b"")
    container.busy_cores = busy_cores

    assert status_of(container) == "timeout"
    assert STEP.limits.timeout_s < container.now * busy_cores
    assert container.now < within_s + 1


def test_a_silent_container_that_gets_almost_no_processor_is_our_fault():
    container = native([BEGUN], b"")
    container.busy_cores = 0.02

    with pytest.raises(EngineError, match="stalled"):
        status_of(container)
    assert container.now < 2 * most_stalled_s(STEP)


def test_a_supervisor_that_cannot_fork_is_our_fault():
    container = native([BEGUN])
    container.diagnostics = lambda: "BlockingIOError: [Errno 11] Resource temporarily unavailable"

    with pytest.raises(EngineError, match="temporarily unavailable"):
        status_of(container)


@pytest.mark.parametrize(
    "last_line", ["OSError: [Errno 24] Too many open files", "MemoryError", ""]
)
def test_a_supervisor_that_its_program_has_broken_earns_no_retry(last_line):
    container = native([BEGUN])
    container.diagnostics = lambda: last_line

    assert status_of(container) == "error"


def test_a_link_that_stalls_again_and_again_is_waited_for():
    container = native([BEGUN, *silence(8), exit_frame(), DONE])
    container.pings_s = deque([5, 5])

    assert status_of(container) == "ok"


def test_a_link_that_never_stops_stalling_is_our_fault_under_any_kernel():
    container = FakeContainer([BEGUN], b"")
    container.pings_s = deque([20] * 100)

    with pytest.raises(EngineError, match="kept stalling"):
        status_of(container)
    assert container.now < 2 * most_stalled_s(STEP)


def test_a_reported_stall_puts_off_the_deadline_even_when_the_report_is_late():
    reads = [BEGUN, *silence(4), notice(stalled_s=20), *silence(15), exit_frame(), DONE]

    assert status_of(native(reads)) == "ok"


@pytest.mark.parametrize("then", [b"", notice()], ids=["once", "for ever"])
def test_a_false_report_of_a_stall_buys_no_more_than_the_allowance(then):
    container = FakeContainer([BEGUN, notice(stalled_s=10**6)], then)

    assert status_of(container) == "timeout"
    assert container.now < STEP.limits.timeout_s + most_stalled_s(STEP) + 4


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"stopped_for": "stall"}, "too busy"), ({"host_memory_kills": 1}, "host ran out of memory")],
)
def test_a_fault_that_the_supervisor_reports_is_retried(fields, words):
    with pytest.raises(EngineError, match=words):
        status_of(native([BEGUN, exit_frame(**KILLED, **fields), DONE]))


@pytest.mark.parametrize("death", ["memory", "killed"])
@pytest.mark.parametrize("before", [[], [notice(memory_full=True), notice()], [exit_frame()]])
def test_a_container_that_is_killed_below_its_limit_is_our_fault(before, death):
    with pytest.raises(EngineError, match="below its memory limit"):
        status_of(native([BEGUN, *before], death=death))


@pytest.mark.parametrize("death", ["memory", "killed"])
@pytest.mark.parametrize(
    "before",
    [notice(memory_full=True), exit_frame(memory_full=True), exit_frame(**KILLED, memory_kills=1)],
    ids=["running", "collecting", "after a kill"],
)
def test_a_container_that_is_killed_at_its_limit_ran_out_of_its_own_memory(before, death):
    assert status_of(native([BEGUN, before], death=death)) == "memory_limit"


@pytest.mark.parametrize("collect", [True, False])
@pytest.mark.parametrize("status", ["memory_limit", "timeout", "output_limit", "cancelled"])
def test_a_sandbox_that_ends_with_its_program_loses_no_file_in_silence(status, collect):
    chunk = protocol.encode(protocol.STDOUT, bytes(protocol.CHUNK_BYTES))
    flood = chunk * (flood_bytes(STEP) // protocol.CHUNK_BYTES + 1)
    container = {
        "memory_limit": native([BEGUN, notice(memory_full=True)], death="memory"),
        "timeout": FakeContainer([BEGUN], b""),
        "output_limit": native([BEGUN, flood]),
        "cancelled": native([BEGUN]),
    }[status]
    observer = Recorder()
    observer.should_stop = lambda: status == "cancelled"

    exit_info = container.sandbox().run(replace(STEP, collect=collect), observer).exit_info

    assert (exit_info.status, "Files may be missing" in exit_info.message) == (status, collect)


def test_a_container_that_the_host_kills_after_a_compile_is_no_compile_error():
    sandbox = native([BEGUN, exit_frame(), DONE], death="memory").sandbox()
    sandbox.run(replace(STEP, collect=False), Recorder())

    with pytest.raises(EngineError, match="below its memory limit"):
        sandbox.save({}, STEP.limits)


def test_a_compiler_that_left_more_than_the_workspace_holds_is_blamed_for_a_killed_checkpoint():
    overfull = protocol.encode_json(protocol.DONE, held_bytes=2 * STEP.limits.disk_mb * 2**20)
    sandbox = native([BEGUN, exit_frame(), overfull], death="memory").sandbox()
    sandbox.run(replace(STEP, collect=False), Recorder())

    with pytest.raises(CheckpointTooLarge):
        sandbox.save({}, STEP.limits)


def event(action, **attributes):
    return {"Action": action, "Actor": {"Attributes": attributes}}


@pytest.mark.parametrize(
    ("exit_code", "late", "cause"),
    [("137", [event("oom")], "memory"), ("137", [], "killed"), ("1", [], "program")],
)
def test_dockers_oom_event_may_come_after_its_die_event(exit_code, late, cause):
    api, die = MagicMock(), event("die", exitCode=exit_code)
    api.info.return_value = {"SystemTime": "2026-01-01T00:00:00+00:00"}
    api.events.side_effect = lambda *_, **__: [die, *(late if api.events.call_count > 1 else [])]
    api.attach_socket.return_value._sock.recv.return_value = b""
    container = DockerContainer(api, "id", Resources(0, 0, 0), Capabilities(), print)
    container.start()
    with pytest.raises(BrokenChannel):
        container.receive(1)

    assert container.cause_of_death() == cause
