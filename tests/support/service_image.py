"""Builds deploy/Dockerfile from this checkout."""

import hashlib
import sys

from sandpool_worker.images.build import build_lock
from tests.support.tools import CHECKOUT, DEPLOY, run


def build_service_image():
    """Its tag. It is kept, so that Docker's cache spares the next run."""
    tag = f"sandpool-test-service:{hashlib.sha256(bytes(CHECKOUT)).hexdigest()[:12]}"
    with build_lock(tag, lambda: None):
        run(sys.executable, DEPLOY / "image/build.py", tag)
    return tag
