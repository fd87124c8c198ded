"""Runs one sample in a child process, and reports. It is sent as source, with harness.py beside it.

This is for a sample's second try. The child leaves its verdict in memory that it shares with this
process. No descriptor is involved, so the sample may close, flood or pass on any of its own.

Standard output has the same format as harness.py's.
"""

import mmap
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandpool.evals import harness
else:
    import harness

_REPORT_BYTES = 16384


def main() -> None:
    secret, program = harness.begin()
    shared = mmap.mmap(-1, _REPORT_BYTES)
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        harness.run_and_exit(program, secret, shared.write)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    parts = shared.read().split(secret)
    report = parts[1] if len(parts) == 3 else b"exited: %d" % code
    sys.stdout.buffer.write(secret + report + secret)
    sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
