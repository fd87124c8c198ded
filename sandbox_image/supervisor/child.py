"""Turns a fork of the supervisor into the program."""

from __future__ import annotations

import io
import os
import resource
import signal
import sys

from supervisor import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_ROOT = os.path.dirname(os.path.dirname(__file__))
_ECHO_LAUNCHER = (
    f"import sys; sys.path[0] = {_ROOT!r}; from supervisor.script import run_script; "
    "run_script(sys.argv[1:], True)"
)


class RunScript(BaseException):
    """Raised in a child that is to run a Python file itself, to unwind the supervisor's stack."""

    def __init__(self, argv: list[str], echo_last: bool) -> None:
        self.argv = argv
        self.echo_last = echo_last


def become_program(
    step: dict[str, Any], streams: list[int], private: list[int], failure_fd: int
) -> NoReturn:
    """Exec the step, or raise `RunScript`. If neither can be done, say why on `failure_fd`."""
    try:
        _leave_supervisor(streams, private, step["open_files"])
        search_path = os.get_exec_path()  # The image's, which a job's own PATH must not hide.
        if not step["buffered"]:
            os.environ["PYTHONUNBUFFERED"] = "1"
        os.environ.update(step["env"])
        argv = step["argv"]
        if not step["fork"] or _shadows_a_loaded_module():
            if step["echo_last"]:
                argv = [argv[0], "-c", _ECHO_LAUNCHER, *argv[1:]]
            _exec(argv, search_path)
        _refresh_interpreter(step["buffered"])
    except Exception as error:
        os.write(failure_fd, str(error).encode(errors="replace")[:500])
        os._exit(127)
    os.close(failure_fd)
    raise RunScript(argv[1:], step["echo_last"])


def _leave_supervisor(streams: list[int], private: list[int], open_files: int) -> None:
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
    for fd in streams + private:
        os.close(fd)
    os.setsid()  # `kill 0` then reaches the program's own processes alone.
    linux.set_dumpable(True)  # /dev/stdout and the rest of /proc/self need it.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    try:  # When memory runs out the kernel then picks the program, and the supervisor can tell.
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")
    except OSError:
        pass  # gVisor may lack the file.


def _shadows_a_loaded_module() -> bool:
    """Whether the job has its own json.py, say, which a warm interpreter would not import."""
    names = (name.partition(".")[0] for name in os.listdir() if _importable(name))
    return any(name in sys.modules and name != "supervisor" for name in names)


def _importable(name: str) -> bool:
    return name.endswith((".py", ".pyc", ".so")) or os.path.exists(f"{name}/__init__.py")


def _exec(argv: list[str], search_path: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    places = [argv[0]] if "/" in argv[0] else [f"{folder}/{argv[0]}" for folder in search_path]
    reason = "not found"
    for place in places:
        try:
            os.execv(place, argv)
        except FileNotFoundError:
            continue
        except OSError as error:
            reason = str(error.strerror)
    raise OSError(f"{argv[0]}: {reason}")


def _refresh_interpreter(buffered: bool) -> None:
    """Undo what tells a fork from a new interpreter. `random` reseeds itself."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if buffered:
        raw = io.FileIO(1, "w", closefd=False)
        raw.name = "<stdout>"
        stdout = io.TextIOWrapper(io.BufferedWriter(raw), sys.stdout.encoding, sys.stdout.errors)
        stdout.mode = "w"  # type: ignore[misc]
        sys.stdout = sys.__stdout__ = stdout  # type: ignore[misc]
