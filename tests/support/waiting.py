import os
import re
import time

import pytest

from tests.support.loopback import free_port as free_port


def eventually(probe, within_s=30):
    """Return the first true value of `probe()`, for a change that sends no event."""
    deadline = time.monotonic() + within_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"Still {value!r} after {within_s} s."
        time.sleep(0.03)
    return value


def until_output(handle, text, timeout=60):
    """Return once the job has printed `text`."""
    seen = ""
    for event in handle.events(timeout):
        seen += event.text
        if text in seen:
            return
    raise AssertionError(f"The job ended without printing {text!r}: {handle.result()!r}")


def without_waits(stderr):
    """A command says why its job waits, which on a busy machine any job may do."""
    return re.sub(r"(?m)^sandpool: Waiting\. .*\n", "", stderr)


def missing(what):
    """A missing service skips a test on a developer's machine, and fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)
