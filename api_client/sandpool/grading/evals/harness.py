"""Runs one sample inside the sandbox. It is sent as source: standard library only, Python 3.9+.

Standard input holds a secret on its first line, then the program up to its tests, which are in the
file `tests`. The sample runs in a child, which leaves its verdict in memory that it shares with
this process. No descriptor is involved, so the sample may close, flood or pass on all that it has.

Standard output is `started` and a line feed; then twice a second `R` if the sample wants a
processor or `S` if it sleeps; then the report, between two copies of the secret.
"""

import io
import mmap
import os
import signal
import sys

_MESSAGE_CHARS = 2000
_REPORT_BYTES = 16384
_LOOK_EVERY_S = 0.5


class _Sink(io.StringIO):
    """All three streams, as in the reference harness: any text can be written, and none read."""

    # A built-in that keeps nothing, so printing costs the sample neither time nor memory.
    write = staticmethod(str.__len__)

    def read(self, *_: object) -> str:
        raise OSError

    readline = readlines = read  # type: ignore[assignment]

    def readable(self) -> bool:
        return False


def main() -> None:
    os.write(1, b"started\n")
    secret, _, start = sys.stdin.buffer.read().partition(b"\n")
    with open("tests", "rb") as tests:
        program = (start + tests.read()).decode(errors="surrogatepass")
    os.unlink("tests")
    shared = mmap.mmap(-1, _REPORT_BYTES)
    child = os.fork()
    if child == 0:
        _be_the_sample(program, secret, shared)
    code = _watch(child)
    parts = shared.read().split(secret)
    report = parts[1] if len(parts) == 3 else b"exited: %d" % code
    sys.stdout.buffer.write(secret + report + secret)
    sys.stdout.buffer.flush()
    os._exit(0)


def _watch(child: int) -> int:
    """Wait for its exit code. If the wall clock ends the run first, the letters tell why."""
    signal.signal(signal.SIGALRM, lambda *_: os.write(1, b"R" if _wants_to_run() else b"S"))
    signal.setitimer(signal.ITIMER_REAL, _LOOK_EVERY_S, _LOOK_EVERY_S)
    status = os.waitpid(child, 0)[1]
    signal.setitimer(signal.ITIMER_REAL, 0)
    return os.waitstatus_to_exitcode(status)


def _wants_to_run() -> bool:
    """Whether any thread is runnable, other than ours and the supervisor's."""
    for pid in set(filter(str.isdigit, os.listdir("/proc"))) - {"1", str(os.getpid())}:
        try:
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat:
                    if stat.read().rpartition(b") ")[2].startswith(b"R"):
                        return True
        except OSError:
            continue  # It has just ended.
    return False


def _be_the_sample(program: str, secret: bytes, shared: mmap.mmap) -> None:
    # Taken now, since the sample may replace them.
    leave, getpid, pid = os._exit, os.getpid, os.getpid()
    try:
        _step_aside()
        verdict = _run(program)
        if getpid() == pid:  # A copy that the sample forked comes here too, and has no say.
            shared.write(secret + verdict.encode(errors="surrogatepass") + secret)
    finally:
        leave(0)  # Without waiting for the sample's threads or exit hooks.


def _step_aside() -> None:
    os.setpgid(0, 0)
    os.chdir("/tmp")  # Files in the workspace would be stored as part of the result.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.close(nowhere)
    sys.stdin = sys.stdout = sys.stderr = _Sink()


def _run(program: str) -> str:
    try:
        exec(program, {})
    except BaseException as error:
        return "failed: " + _message(error)
    return "passed"


def _message(error: BaseException) -> str:
    try:
        message = f"{error}"
    except BaseException:
        message = type(error).__name__
    return message[:_MESSAGE_CHARS] + ("..." if message[_MESSAGE_CHARS:] else "")


if __name__ == "__main__":
    main()
