"""The Flower of `sandpool up`. Usage: python -m sandpool.dashboard PORT"""

import sys

from sandpool.dashboard.access import LOOPBACK
from sandpool.dashboard.server import serve
from sandpool.errors import SandpoolError
from sandpool.local.process import report_failure, report_ready
from sandpool.settings import load_settings

if __name__ == "__main__":
    try:
        serve(load_settings(), LOOPBACK, int(sys.argv[1]), on_ready=lambda _: report_ready())
    except SandpoolError as error:
        report_failure(error)
        sys.exit(1)
