"""Runs one sample in a child, and watches it. It is sent as source, with harness.py beside it.

This is for a sample's later tries. The child leaves its verdict in memory that it shares with this
process. No descriptor is involved, so the sample may close, flood or pass on all that it has.

Standard output is as the harness's. Before the report it has, twice a second, `R` if the sample
wants a processor or `S` if it sleeps.
"""

import mmap
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandpool.grading.evals import harness
else:
    import harness

_REPORT_BYTES = 16384
_LOOK_EVERY_S = 0.5


def main() -> None:
    secret, program = harness.begin()
    shared = mmap.mmap(-1, _REPORT_BYTES)
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        harness.be_the_sample(program, secret, shared.write)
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


if __name__ == "__main__":
    main()
