"""Usage: SAMPLES PROBLEMS. Stops an eval once it has every verdict, so that its state stays."""

import sys
from contextlib import suppress

from sandpool.grading import evaluate


def interrupt_at_the_end(progress):
    if progress.done == progress.total:
        print(progress.done)
        raise KeyboardInterrupt


with suppress(KeyboardInterrupt):
    evaluate(*sys.argv[1:], k=1, on_progress=interrupt_at_the_end)
