"""Frames to and from one container, each wait bounded in time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from sandpool_worker.sandbox.protocol import BrokenChannel, Silence, Splitter

CauseOfDeath = Literal["memory", "killed", "program"]
"""An OOM killer ended the container, another SIGKILL did, or it broke the channel by itself."""


@dataclass(frozen=True)
class Resources:
    """The limits that the container as a whole is under."""

    memory_bytes: int
    cpus: float
    processes: int


class Container(Protocol):
    """A started container, as a pair of byte streams."""

    size: Resources
    resizable: bool
    native: bool
    """Whether the host's kernel runs the program, which then cannot signal the supervisor."""

    def send(self, data: bytes) -> None:
        """Raises `BrokenChannel`, also if the container stops reading."""

    def receive(self, timeout_s: float) -> bytes:
        """What has come, which may be nothing. Raises `BrokenChannel` at the end."""

    def ping(self) -> None:
        """Wait for one round trip over the path that frames take. Raises `EngineError`."""

    def cpu_s(self) -> float:
        """The CPU time of all its processes so far, measured outside it. Raises `EngineError`."""

    def resize(self, size: Resources) -> None:
        """Raises `EngineError`."""

    def diagnostics(self) -> str:
        """The end of the supervisor's own stderr."""

    def cause_of_death(self) -> CauseOfDeath:
        """Why the channel broke. Raises `EngineError` if the cause lay outside the container."""

    def destroy(self, *, force: bool) -> None:
        """Without `force`, the supervisor gets a moment to leave by itself."""


class FrameChannel:
    def __init__(self, container: Container, clock: Callable[[], float]) -> None:
        self.container = container
        self.now = clock
        self._splitter = Splitter()

    def poll(self, timeout_s: float) -> tuple[bytes, bytes] | None:
        """The next frame, or None if one read did not complete it."""
        frame = self._splitter.take()
        if frame is None:
            self._splitter.feed(self.container.receive(timeout_s))
            frame = self._splitter.take()
        return frame

    def expect(self, kinds: tuple[bytes, ...], deadline: float) -> tuple[bytes, bytes]:
        """The next frame, which must be of one of these kinds and come before the deadline."""
        while (left_s := deadline - self.now()) > 0:
            if frame := self.poll(min(left_s, 1)):
                if frame[0] not in kinds:
                    raise BrokenChannel("it sent a frame out of turn")
                return frame
        raise Silence("it stopped answering")
