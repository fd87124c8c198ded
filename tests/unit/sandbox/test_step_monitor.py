"""A worker that has fallen behind in a dialogue catches up in one go, and holds up no turn."""

from sandpool import Limits
from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.interface import Observer, Side, Step
from sandpool_worker.sandbox.link import Link
from tests.support.fake_container import BEGUN, DONE, FakeContainer, exit_frame

IDLE, BUSY = (protocol.encode(protocol.PULSE, state) for state in (b"idle", b"busy"))
ANSWER = protocol.encode(protocol.STDOUT, b"yes\n")


def checker_that_sent(frames, to_checker, to_program):
    step = Step(["checker"], Limits(), side=Side("checker", to_checker, to_program, 10))
    return FakeContainer([BEGUN, frames], b"").sandbox().begin(step, Observer())


def test_an_answer_does_not_wait_behind_stale_pulses():
    with Link() as to_checker, Link() as to_program:
        checker = checker_that_sent(IDLE * 1000 + BUSY + ANSWER, to_checker, to_program)

        checker.receive()

        assert (to_program.pulse, to_program.take()) == ("busy", b"yes\n")


def test_catching_up_stops_at_the_exit():
    with Link() as to_checker, Link() as to_program:
        frames = IDLE + exit_frame(exit_code=42) + DONE
        checker = checker_that_sent(frames, to_checker, to_program)

        checker.receive()

        assert checker.has_ended
        assert checker.finish().exit_info.exit_code == 42


def program_in(container, to_program, to_checker):
    step = Step(["program"], Limits(timeout_s=1), side=Side("program", to_program, to_checker, 10))
    return container.sandbox().begin(step, Observer())


def test_a_program_whose_notices_come_late_still_gets_its_answers():
    notices = [protocol.encode_json(protocol.NOTICE, stalled_s=turn / 4) for turn in range(1, 21)]
    container = FakeContainer([BEGUN, *notices], b"", read_s=0.25)
    container.pings_s.append(5)
    with Link() as to_program, Link() as to_checker:
        program = program_in(container, to_program, to_checker)
        container.now += 2

        for _ in notices:
            program.receive()
            to_program.write(b"yes\n")
            program.send()

    assert container.sent.count(protocol.STDIN) == len(notices)
    assert container.pings_s, "Asking the engine would have held up both sides."


def test_no_pulse_keeps_the_programs_clock_going_while_its_answer_is_held_back():
    container = FakeContainer([BEGUN], b"")
    with Link() as to_program, Link() as to_checker:
        program = program_in(container, to_program, to_checker)
        container.now += 2
        to_program.write(b"yes\n")
        to_program.pulse = "idle"

        program.send()

    assert not {protocol.PULSE, protocol.STDIN} & set(container.sent)
