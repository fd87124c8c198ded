"""Runs one sample inside the sandbox. It is sent as source: standard library only, Python 3.9+.

Standard input holds a secret on its first line, then the program up to its tests, which are in the
file `tests`. Standard output is `started` and a line feed, then the report, between two copies of
the secret.
"""

import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

REPORT_LOST = 113
"""The exit code if the sample closed the report's descriptor. watcher.py then runs it again."""
_MESSAGE_CHARS = 2000


class _Sink(io.StringIO):
    """Replaces the standard streams, as in the reference harness: writes vanish, reads fail."""

    # A built-in that keeps nothing, so printing costs the sample neither time nor memory.
    write = staticmethod(str.__len__)

    def read(self, *_: object) -> str:
        raise OSError

    readline = readlines = read  # type: ignore[assignment]

    def readable(self) -> bool:
        return False


def main() -> None:
    secret, program = begin()
    # Saved now, since the sample may replace them.
    out, fstat, write, close = os.dup(1), os.fstat, os.write, os.close
    pipe = fstat(out)[:3]

    def is_ours() -> bool:
        try:
            return fstat(out)[:3] == pipe
        except OSError:
            return False

    # A forked child that kept the pipe open would hold up the run until it timed out.
    os.register_at_fork(after_in_child=lambda: is_ours() and close(out))
    run_and_exit(program, secret, lambda report: write(out, report) if is_ours() else 0)


def begin() -> "tuple[bytes, str]":
    """Returns the secret and the program."""
    os.write(1, b"started\n")
    secret, _, start = sys.stdin.buffer.read().partition(b"\n")
    with open("tests", "rb", buffering=0) as tests:
        program = (start + tests.read()).decode(errors="surrogatepass")
    os.unlink("tests")
    return secret, program


def run_and_exit(program: str, secret: bytes, write: "Callable[[bytes], int]") -> None:
    """Run the program, pass its report to `write`, and end the process."""
    leave, getpid, size, pid, code = os._exit, os.getpid, len, os.getpid(), REPORT_LOST
    try:
        _redirect_streams()
        report = secret + _run(program).encode(errors="surrogatepass") + secret
        # A process that the sample forked gets here too, and must not report.
        if getpid() != pid or write(report) == size(report):
            code = 0
    finally:
        leave(code)  # Without waiting for the sample's threads or exit hooks.


def _redirect_streams() -> None:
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
