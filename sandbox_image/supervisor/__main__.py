"""Usage: python3 -u __main__.py [MODULE_TO_PRELOAD ...], as process 1 of a container."""

import os
import sys

sys.path[0] = os.path.dirname(sys.path[0])

from supervisor.script import run_script  # noqa: E402
from supervisor.serve import serve  # noqa: E402

# `serve` returns only in a forked child. The program then runs near the bottom of the stack, and
# leaves through the interpreter's normal shutdown.
run_script(*serve(sys.argv[1:]))
