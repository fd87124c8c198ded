"""A local stack's worker process. It builds missing images, and reports its start on stdout."""

import os
import sys

from sandpool.errors import SandpoolError
from sandpool.local.process import report_failure, report_ready
from sandpool.settings import load_settings
from sandpool_worker.service import run_worker

if __name__ == "__main__":
    code = 0
    try:
        run_worker(load_settings(), builds=True, on_ready=report_ready)
    except SandpoolError as error:
        report_failure(error)
        code = 1
    sys.stderr.flush()
    os._exit(code)  # A thread that waits for Redis or the engine must not hold up the exit.
