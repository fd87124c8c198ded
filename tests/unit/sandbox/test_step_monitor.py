"""A worker that has fallen behind in a dialogue catches up in one go."""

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
