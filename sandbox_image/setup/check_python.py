"""Stops a build whose python3 cannot run the supervisor. Every Python can parse this file."""

import platform
import sys

OLDEST = (3, 9)

if tuple(sys.version_info) < OLDEST:
    sys.exit("ERROR: python3 is too old: " + platform.python_version())
