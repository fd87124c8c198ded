import os
import socket
import time

import pytest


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


def missing(what):
    """A missing service skips a test on a developer's machine, and fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
