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

UNHEARD = 113
"""The exit code if the sample has taken away the report's way out. watcher.py then runs it."""
_MESSAGE_CHARS = 2000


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
    secret, program = begin()
    # Taken now, since the sample may replace them.
    out, fstat, write, close = os.dup(1), os.fstat, os.write, os.close
    pipe = fstat(out)[:3]

    def is_ours() -> bool:
        try:
            return fstat(out)[:3] == pipe
        except OSError:
            return False

    # The run would wait for a child that held it, at the sample's cost.
    os.register_at_fork(after_in_child=lambda: is_ours() and close(out))
    be_the_sample(program, secret, lambda report: write(out, report) if is_ours() else 0)


def begin() -> "tuple[bytes, str]":
    """Returns the secret and the program."""
    os.write(1, b"started\n")
    secret, _, start = sys.stdin.buffer.read().partition(b"\n")
    with open("tests", "rb", buffering=0) as tests:
        program = (start + tests.read()).decode(errors="surrogatepass")
    os.unlink("tests")
    return secret, program


def be_the_sample(program: str, secret: bytes, write: "Callable[[bytes], int]") -> None:
    """Never returns."""
    leave, getpid, size, pid, code = os._exit, os.getpid, len, os.getpid(), UNHEARD
    try:
        _step_aside()
        report = secret + _run(program).encode(errors="surrogatepass") + secret
        # A copy that the sample forked comes here too, and has no say.
        if getpid() != pid or write(report) == size(report):
            code = 0
    finally:
        leave(code)  # Without waiting for the sample's threads or exit hooks.


def _step_aside() -> None:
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
