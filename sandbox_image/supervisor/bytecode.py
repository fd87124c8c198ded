"""Compiles a Python script once for all of a job's cases.

The source is untrusted, so a short-lived child compiles it, before any case has run. The supervisor
only holds the bytes, which script.py loads. If there are none, each case compiles for itself.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import marshal
import os
import resource
import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_MOST_BYTES = 512 * 1024
_MOST_MEMORY_BYTES = 32 * 1024 * 1024
_MOST_S = 1


def precompile(script: str) -> bytes:
    """The script's path, source and code, marshalled. Empty unless it compiles cleanly."""
    ours, theirs = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            _confine(theirs)
            with open(theirs, "wb", closefd=False) as pipe:
                pipe.write(_compile(os.path.abspath(script)))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(theirs)
    bytecode = _read_all(ours)
    os.close(ours)
    os.kill(pid, _signal.SIGKILL)
    return bytecode if os.waitpid(pid, 0)[1] == 0 else b""


def _confine(pipe: int) -> None:
    """Keep only the pipe, and give up new processes and all but a little further memory."""
    os.closerange(0, pipe)
    os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
    with open("/proc/self/statm", "rb") as file:
        mapped_bytes = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + _MOST_MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))


def _compile(path: str) -> bytes:
    """Empty, or an exception, wherever a case could tell this from compiling for itself."""
    import warnings  # Not in the supervisor, where every case would inherit it.

    warnings.simplefilter("error")
    with open(path, "rb") as file:
        source = file.read()
    code = compile(source, path, "exec", dont_inherit=True)
    return b"" if _has_constant_set(code) else marshal.dumps((path, source, code))


def _has_constant_set(code: CodeType) -> bool:
    """Marshalling moves a set's items to other slots, which can change the order of its copies."""
    return any(
        _has_constant_set(each) if isinstance(each, type(code)) else isinstance(each, frozenset)
        for each in code.co_consts
    )


def _read_all(pipe: int) -> bytes:
    """Empty if it is too long, or too slow to come."""
    data, deadline = b"", time.monotonic() + _MOST_S
    while len(data) <= _MOST_BYTES and (left_s := deadline - time.monotonic()) > 0:
        if select.select([pipe], [], [], left_s)[0]:
            if not (piece := os.read(pipe, _MOST_BYTES)):
                return data
            data += piece
    return b""
