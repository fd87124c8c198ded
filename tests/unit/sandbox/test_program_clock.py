"""The supervisor's clock, against a simulated scheduler."""

import importlib
import socket
from types import SimpleNamespace

import pytest

from sandpool.assets import asset
from sandpool_worker.sandbox import protocol

TICK_S = 0.02


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.syspath_prepend(asset("sandbox_image"))
    return Machine(importlib.import_module("supervisor.clock"), monkeypatch)


class Machine:
    """Four cores, and a program whose threads run and wait as a test says."""

    def __init__(self, module, monkeypatch):
        self.now = self.ran_s = self.delay_s = 0.0
        self.runnable = False
        self._module = module
        clocks = SimpleNamespace(monotonic=lambda: self.now, process_time=lambda: 0)
        procfs = SimpleNamespace(
            thread_times=lambda: {"threads": (self.ran_s, self.delay_s)},
            any_thread_is_runnable=lambda _: self.runnable,
        )
        monkeypatch.setattr(module, "time", clocks)
        monkeypatch.setattr(module, "procfs", procfs)
        monkeypatch.setattr(module, "os", SimpleNamespace(cpu_count=lambda: 4))

    def start(self, cpus=1):
        self.clock = self._module.ProgramClock(cpus, lambda: self.ran_s, {})

    def spend(self, seconds, *, running=0, waiting=0, blocked=False, tick_s=TICK_S):
        """`running` and `waiting` are the mean number of threads that do so."""
        self.runnable = bool(running or waiting)
        for _ in range(round(seconds / tick_s)):
            self.now += tick_s
            self.ran_s += running * tick_s
            self.delay_s += waiting * tick_s
            self.clock.tick(blocked)


@pytest.mark.parametrize(
    ("cpus", "state", "stalled_s"),
    [
        pytest.param(1, {}, 0, id="asleep"),
        pytest.param(1, {"running": 1}, 0, id="computing"),
        pytest.param(1, {"running": 0.2, "waiting": 0.8}, 8, id="starved"),
        pytest.param(
            1, {"running": 0.1, "waiting": 0.4}, 4, id="starved, and asleep half the time"
        ),
        pytest.param(0.1, {"running": 0.1, "waiting": 0.9}, 0, id="held to its own quota"),
        pytest.param(0.5, {"running": 0.1, "waiting": 0.9}, 8, id="starved below its quota"),
        pytest.param(1, {"running": 1, "waiting": 9}, 0, id="waiting for its own threads"),
        pytest.param(4, {"running": 1, "waiting": 3}, 7.5, id="given one core of four"),
        pytest.param(8, {"running": 4, "waiting": 4}, 0, id="given every core there is"),
        pytest.param(1, {"blocked": True}, 10, id="waiting for the worker"),
        pytest.param(1, {"blocked": True, "waiting": 1}, 10, id="waiting for both"),
        pytest.param(1, {"tick_s": 5}, 10, id="paused"),
        pytest.param(1, {"tick_s": 5, "running": 1}, 0, id="crowding out its supervisor"),
    ],
)
def test_of_ten_seconds_only_our_share_is_stalled(machine, cpus, state, stalled_s):
    machine.start(cpus)

    machine.spend(10, **state)

    assert machine.clock.stalled_s == pytest.approx(stalled_s, abs=0.15)


def test_waiting_for_its_own_threads_excuses_no_sleep_before_or_after(machine):
    machine.start()

    machine.spend(5)
    machine.spend(5, running=1, waiting=9)
    machine.spend(5)

    assert machine.clock.stalled_s < 0.25


def test_a_wait_that_the_kernel_has_yet_to_report_is_not_a_timeout(machine):
    machine.start()
    machine.spend(0.6, waiting=1e-9)
    assert not machine.clock.has_passed(0.5)

    machine.delay_s += 0.6
    machine.spend(0.2, running=1)
    assert not machine.clock.has_passed(0.5)

    machine.spend(0.4, running=1)
    assert machine.clock.has_passed(0.5)


@pytest.mark.parametrize(("unsent_bytes", "behind"), [(40, False), (2**20, True)])
def test_the_worker_is_behind_only_if_the_link_has_no_room(monkeypatch, unsent_bytes, behind):
    monkeypatch.syspath_prepend(asset("sandbox_image"))
    runs = importlib.import_module("supervisor.run")
    monkeypatch.setattr(
        runs.ProgramRun, "_check_limits", lambda _: None
    )  # It would signal processes.
    channel = object.__new__(runs.Channel)  # Its constructor takes over the standard streams.
    ours, workers = socket.socketpair()
    with ours, workers:
        ours.setblocking(False)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**16)
        channel.read_fd = channel.write_fd = ours.fileno()
        channel._incoming, channel._outgoing = bytearray(), bytearray(unsent_bytes)
        channel._lanes = None
        run, ticks = runs.ProgramRun({"stdin": "pipe", "stdin_bytes": 0}, channel, None, -1), []
        run._handlers, run._outputs = {}, {}
        run._clock = SimpleNamespace(tick=ticks.append)

        run._poll()

    assert ticks == [behind]


@pytest.fixture
def side(machine, monkeypatch):
    """The program's side of a dialogue, with no process."""
    dialogue = importlib.import_module("supervisor.dialogue")
    monkeypatch.setattr(dialogue, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(dialogue.ProgramRun, "start", lambda *_: None)
    machine.start()
    side = dialogue.ProgramSide(
        {"stdin": "live", "stdin_bytes": 0, "most_waited_s": 9}, *[None] * 3
    )
    side._clock, side._started = machine.clock, machine.now
    side.start([], None)
    return side


@pytest.mark.parametrize("silent_s", [0, 0.2, 3])
def test_a_checkers_whole_turn_is_a_stall_once_though_the_worker_falls_silent(
    machine, side, silent_s
):
    for _ in range(25):
        machine.spend(TICK_S, blocked=side._input_is_late())
        side._handle_frame(protocol.PULSE, b"idle")
    for _ in range(round(silent_s / TICK_S)):
        machine.spend(TICK_S, blocked=side._input_is_late())
    side._handle_frame(protocol.STDIN, b"answer")
    machine.spend(0.2)

    assert machine.clock.stalled_s == pytest.approx(0.5 + silent_s)


def test_a_silent_worker_does_not_hold_up_a_program_that_has_input_left(machine, side):
    side._stdin += b"more than its pipe holds"

    for _ in range(50):
        machine.spend(TICK_S, blocked=side._input_is_late())

    assert machine.clock.stalled_s == 0
