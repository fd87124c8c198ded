"""The supervisor's main loop: it preloads modules, then carries out the worker's requests."""

from __future__ import annotations

import gc
import os
import sys

from supervisor import channel as frames
from supervisor import fd_cache, files, linux, payloads
from supervisor.cgroup import Cgroup
from supervisor.channel import Channel
from supervisor.checkpoint import Checkpoint
from supervisor.child import RunScript, is_missing
from supervisor.run import NEARLY_FULL_BYTES, ProgramRun
from supervisor.stdin_file import receive_stdin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from supervisor.session import SessionServer

# Memory that is held in reserve. A program may fill its memory with tmpfs files, which outlive it;
# freeing the reserve then leaves the supervisor room to send them.
_RESERVE_BYTES = 2 * 1024 * 1024
_KILLED = 137


def serve(preload: list[str]) -> tuple[list[str], bool, bytes]:
    """Serve until the worker goes. Returns only in a child, with the script that it is to run."""
    if os.getpid() != 1:
        sys.exit("The supervisor kills every process it can see, so it runs only as process 1.")
    supervisor = Supervisor(preload)
    try:
        supervisor.serve()
    except RunScript as script:
        return script.argv, script.echo_last, supervisor.bytecode


def _load(modules: list[str]) -> None:
    for name in modules:
        __import__(name)
    linux.handle_no_signals()
    gc.freeze()  # A forked child's garbage collector then skips these objects, even at exit.


def _run_class(step: dict[str, Any]) -> type[ProgramRun]:
    if not step["side"]:
        return ProgramRun
    from supervisor import dialogue  # Other jobs never pay for this import.

    return dialogue.CheckerSide if step["side"] == "checker" else dialogue.ProgramSide


class Supervisor:
    """Dispatches the worker's frames, and holds what lasts from one step to the next."""

    def __init__(self, preload: list[str]) -> None:
        linux.set_dumpable(False)
        self._channel = Channel()
        fd_cache.open_mounts()
        self._cgroup = Cgroup()
        self._workspace = files.Workspace()
        self._child_exits = linux.open_child_exits()
        self._reserve = os.memfd_create("reserve")
        self._checkpoint: Checkpoint | None = None
        self._session: SessionServer | None = None
        self.bytecode = b""
        _load(preload)

    def serve(self) -> NoReturn:
        self._take_reserve()
        self._cgroup.note_idle()
        self._report(frames.READY)
        while True:
            kind, payload = self._session.next_frame() if self._session else self._channel.receive()
            if kind == frames.FILE:
                files.receive_file(self._channel, payloads.load(payload))
            elif kind == frames.RUN:
                step = payloads.load(payload)
                (self._call if step["call"] else self._run)(step)
            elif kind == frames.LOAD:
                _load(payload.decode().split())
            elif kind == frames.BALLOON:
                self._cgroup.set_balloon(int(payload))
            elif kind == frames.SAVE:
                self._save(payload.decode())
            elif kind == frames.RESET:
                self._reset()
            # Anything else was meant for a run that has ended since.

    def _run(self, step: dict[str, Any]) -> None:
        channel = self._channel
        # A broken image is not the program's fault.
        if not step["fork"] and is_missing(step["argv"][0]):
            channel.send(frames.NO_COMMAND)
            return
        run_class, stdin_file = _run_class(step), None
        if step["stdin"] == "file":
            stdin_file = receive_stdin(channel, step["stdin_bytes"])
        before = self._workspace.snapshot() if step["collect"] else {}
        self._take_reserve()
        if step["exact_memory_bytes"]:
            self._cgroup.fill_slack(step["exact_memory_bytes"], files.file_count())
        else:
            self._cgroup.free_slack()
        channel.send(frames.BEGUN)
        channel.flush()
        run = run_class(step, channel, self._cgroup, self._child_exits)
        private = [channel.read_fd, channel.write_fd, self._child_exits, self._reserve]
        run.start([*private, self._checkpoint.fd] if self._checkpoint else private, stdin_file)
        run.follow()
        if self._cgroup.memory_is_full(NEARLY_FULL_BYTES):
            os.ftruncate(self._reserve, 0)
            self._cgroup.free_slack()
        report = run.report()
        if stdin_file is not None:
            os.close(stdin_file)
        if report["exit_code"] != 0 and linux.was_terminated_from_outside():
            # systemd stops a unit by signalling all of its processes, which is not the program's
            # fault. The worker takes this code for a kill, and the job runs again.
            os._exit(_KILLED)
        channel.send_json(frames.EXIT, **report)
        if step["collect"]:
            self._workspace.send(channel, self._workspace.changes(before), step["collect"])
        self._report(frames.DONE, _RESERVE_BYTES - os.fstat(self._reserve).st_size)
        if step["then_reset"]:
            channel.flush()
            self._reset()

    def _save(self, script: str) -> None:
        if script:
            from supervisor.bytecode import precompile  # Other jobs never pay for this import.

            self.bytecode = precompile(script)
        self._take_reserve()
        self._checkpoint = Checkpoint(self._cgroup)
        self._report(frames.READY)

    def _reset(self) -> None:
        if not (self._checkpoint and self._checkpoint.restore()):
            sys.exit("A case has left something that cannot be undone.")
        self._take_reserve()
        self._report(frames.READY)

    def _call(self, step: dict[str, Any]) -> None:
        if self._session is None:
            from supervisor.session import SessionServer  # Jobs never pay for this import.

            self._session = SessionServer(
                self._channel, self._cgroup, self._child_exits, self._reserve
            )
        self._session.serve(step)
        self._report(frames.DONE)

    def _report(self, kind: bytes, further_bytes: int = 0) -> None:
        self._channel.send_json(kind, held_bytes=self._cgroup.held_bytes() + further_bytes)

    def _take_reserve(self) -> None:
        if os.fstat(self._reserve).st_size < _RESERVE_BYTES:
            os.posix_fallocate(self._reserve, 0, _RESERVE_BYTES)
