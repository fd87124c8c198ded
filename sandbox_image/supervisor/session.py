"""A container that keeps its state: its residents, their shared streams, and its files."""

from __future__ import annotations

import errno
import os
import time

from supervisor import channel as frames
from supervisor import transfers
from supervisor.call import Call
from supervisor.channel import CHUNK_BYTES, Channel
from supervisor.meters import Meters
from supervisor.resident import Resident
from supervisor.run import read_ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How a transfer ends, in place of an exit code.
_DONE, _REFUSED, _MISSING = 0, 1, 2
_IDLE_PAUSE_S = 0.002


class Session:
    def __init__(self, channel: Channel, meters: Meters, child_exits: int, reserve: int) -> None:
        self._channel = channel
        self._meters = meters
        self._child_exits = child_exits
        self._reserve = reserve
        stdout, stderr = os.pipe(), os.pipe()
        self._streams = [os.open(os.devnull, os.O_RDONLY), stdout[1], stderr[1]]
        self._outputs = {stdout[0]: frames.STDOUT, stderr[0]: frames.STDERR}
        for fd in self._outputs:
            os.set_blocking(fd, False)
        self._unheard = dict.fromkeys(self._outputs, b"")
        self._residents: dict[str, Resident] = {}
        self._last_figure = 0

    def next_frame(self) -> tuple[bytes, bytes]:
        """Meanwhile, background processes neither block on a full pipe nor linger as zombies."""
        while True:
            frame = self._channel.take()
            if frame is not None:
                return frame
            ready = self._channel.wait([self._child_exits, *self._outputs], [], None)
            for fd in [fd for fd in self._outputs if fd in ready]:
                self._unheard[fd] = (self._unheard[fd] + (read_ready(fd) or b""))[-CHUNK_BYTES:]
                time.sleep(_IDLE_PAUSE_S)
            if self._child_exits in ready:
                read_ready(self._child_exits)
                _reap_ended()

    def serve(self, step: dict[str, Any]) -> None:
        """Send every frame of the step from its output to its files."""
        if step["call"]["kind"] in ("python", "shell"):
            self._call(step)
        else:
            self._transfer(step)

    def _call(self, step: dict[str, Any]) -> None:
        before = transfers.identities(_everything())
        for fd, kind in self._outputs.items():
            if self._unheard[fd]:
                self._channel.send(kind, self._unheard[fd])
                self._unheard[fd] = b""
        try:
            resident, was_lost = self._resident(step)
        except BlockingIOError:
            self._channel.send(frames.STDERR, b"No process is free for it to run in.\n")
            self._send_exit(_REFUSED, refused_forks=1)
            return
        call = Call(step, self._channel, self._meters, self._child_exits)
        call.send_to(resident, self._outputs)
        call.follow()
        report = call.report()
        if report["memory_kills"] or report["stopped_for"] == "memory":
            os.ftruncate(self._reserve, 0)
        if report["state_lost"]:
            self._residents.pop(step["call"]["kind"]).close()
        report["state_lost"] = report["state_lost"] or was_lost
        self._channel.send_json(frames.EXIT, **report)
        found = _everything()
        after = transfers.identities(found)
        changed = {path: info for path, info in found.items() if before.get(path) != after[path]}
        self._last_figure = max([self._last_figure, *map(_figure_number, changed)])
        transfers.send_files(self._channel, changed, step["collect"])

    def _resident(self, step: dict[str, Any]) -> tuple[Resident, bool]:
        """The resident for the step, and whether an earlier one has ended since its last call."""
        kind = step["call"]["kind"]
        old = self._residents.get(kind)
        if old is not None and old.is_alive():
            return old, False
        private = [self._channel.read_fd, self._channel.write_fd, self._child_exits, self._reserve]
        private += [*self._outputs, *(fd for each in self._residents.values() for fd in each.fds)]
        self._residents[kind] = Resident(step, self._streams, private, self._last_figure)
        if old is not None:
            old.close()
        return self._residents[kind], old is not None

    def _transfer(self, step: dict[str, Any]) -> None:
        call, found = step["call"], {}
        path, unread = call["path"], bytearray()
        try:
            for path, size in call["sizes"].items():
                transfers.write(self._channel, path, size, unread)
            if call["kind"] != "write":
                found = transfers.entries(path, call["recursive"])
        except OSError as error:
            self._channel.send(frames.STDERR, f"{path}: {error.strerror}".encode())
            code = _MISSING if error.errno == errno.ENOENT else _REFUSED
            self._send_exit(code, disk_full=error.errno == errno.ENOSPC)
            return
        if call["kind"] == "list":
            transfers.send_listing(self._channel, found)
        self._send_exit(_DONE)
        if call["kind"] == "read":
            transfers.send_files(self._channel, found, step["collect"])

    def _send_exit(self, code: int, **fields: object) -> None:
        report: dict[str, object] = {"exit_code": code, "disk_full": False}
        report.update(dict.fromkeys(("signal", "stopped_for")))
        report.update(dict.fromkeys(("wall_s", "cpu_s", "peak_kb", "memory_kills"), 0))
        self._channel.send_json(frames.EXIT, **{**report, "refused_forks": 0, **fields})


def _figure_number(path: str) -> int:
    """Of a name that the plotting backend gives, else 0."""
    digits = path[len("figure-") : -len(".png")]
    is_figure = path == f"figure-{digits}.png" and digits.isdecimal() and len(digits) < 10
    return int(digits) if is_figure else 0


def _everything() -> transfers.Entries:
    try:
        return transfers.entries("")
    except OSError:  # The code has shut its owner out of the workspace, and may let it in again.
        return {}


def _reap_ended() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass
