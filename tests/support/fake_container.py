"""A container that plays back given bytes, on a clock that only it moves."""

from collections import deque

from sandpool_worker.sandbox import protocol
from sandpool_worker.sandbox.engine import Capabilities, Resources
from sandpool_worker.sandbox.interface import Observer
from sandpool_worker.sandbox.policy import Guard
from sandpool_worker.sandbox.protocol import BrokenChannel
from sandpool_worker.sandbox.supervised import SupervisedSandbox

READY = protocol.encode_json(protocol.READY, held_bytes=0)
BEGUN = protocol.encode(protocol.BEGUN)
DONE = protocol.encode_json(protocol.DONE, held_bytes=0)
EXIT_FIELDS = {"exit_code": 0, "signal": None, "stopped_for": None, "disk_full": False}
EXIT_FIELDS |= dict.fromkeys(("wall_s", "cpu_s", "peak_kb", "memory_kills", "refused_forks"), 0)


def exit_frame(**changes):
    return protocol.encode_json(protocol.EXIT, **EXIT_FIELDS | changes)


def file_frames(path, data=b"x"):
    return protocol.encode_json(protocol.FILE, path=path, size=len(data)) + protocol.encode(
        protocol.DATA, data
    )


class FakeContainer:
    """After its `reads` it ends, falls silent (`b""`), or repeats the bytes of `then` for ever."""

    # Its frames may be the program's own work, as under gVisor.
    capabilities = Capabilities(
        shows_cgroup=False, measures_cpu=False, missing_guards=frozenset({Guard.SUPERVISOR})
    )

    def __init__(self, reads, then=None, *, read_s=0.05, send_s=0.0):
        self.size = Resources(0, 0, 0)
        self.now = 0.0
        self.sent = []
        self.pings_s = deque()
        self.busy_cores = 0
        self.death = "program"
        self.destroyed = []
        self._reads = deque([READY, *reads])
        self._then = then
        self._read_s, self._send_s = read_s, send_s

    def sandbox(self):
        sandbox = SupervisedSandbox(self, lambda: self.now)
        sandbox.await_ready()
        return sandbox

    def send(self, data):
        self.now += self._send_s
        self.sent.append(data[:1])

    def receive(self, timeout_s):
        data = self._reads.popleft() if self._reads else self._then
        if data is None:
            raise BrokenChannel("its container ended")
        self.now += self._read_s if data else timeout_s
        assert self.now < 3600, "The worker would wait for ever."
        return data

    def ping(self):
        self.now += self.pings_s.popleft() if self.pings_s else 0

    def cpu_s(self):
        return self.now * self.busy_cores

    def resize(self, size):
        self.size = size

    def diagnostics(self):
        return ""

    def cause_of_death(self):
        if isinstance(self.death, Exception):
            raise self.death
        return self.death

    def destroy(self, *, force):
        self.destroyed.append(force)


class Recorder(Observer):
    def __init__(self):
        self.paths = []
        self.file_bytes = self.output_bytes = self.excess_bytes = 0

    def on_output(self, stream, offset, data):
        self.output_bytes += len(data)

    def on_excess(self, stream, data):
        self.excess_bytes += len(data)

    def on_file(self, path, chunks):
        self.paths.append(path)
        for chunk in chunks:
            self.file_bytes += len(chunk)
