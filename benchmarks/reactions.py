"""How soon a cancel stops a job, and how soon a killed worker's job runs elsewhere.

python -m benchmarks.reactions
"""

import statistics
import time

from benchmarks.installation import Installation, installation
from sandpool import Handle
from tests.support.loopback import wait_until

_CANCELS = 20
_KILLS = 5
_PROGRAM = "import time; print('running'); time.sleep(25)"


def _await_output(handle: Handle, attempt: int) -> None:
    next(event for event in handle.events(60) if event.text and event.attempt == attempt)


def _cancel_s(site: Installation, phase_s: float) -> float:
    handle = site.client.submit(_PROGRAM)
    _await_output(handle, 1)
    time.sleep(phase_s)  # A cancel travels with the lease's renewal, so meet that at every phase.
    started = time.monotonic()
    handle.cancel()
    handle.result(60)
    return time.monotonic() - started


def _kill_s(site: Installation) -> tuple[float, float]:
    """Until the worker's containers are gone, and until the program runs again."""
    handle = site.client.submit(_PROGRAM)
    _await_output(handle, 1)
    name = str(handle.info().worker)
    process = site.process_of(name)
    assert process is not None
    started = time.monotonic()
    site.kill_worker(process)
    site.start_worker(1)
    wait_until(lambda: not site.containers(name), "its containers to go")
    removed_s = time.monotonic() - started
    _await_output(handle, 2)
    rerun_s = time.monotonic() - started
    handle.cancel()
    handle.result(60)
    return removed_s, rerun_s


def main() -> None:
    with installation() as site:
        site.start_worker(1)
        site.start_worker(1)
        cancels = [_cancel_s(site, turn / _CANCELS) for turn in range(_CANCELS)]
        removals, reruns = zip(*(_kill_s(site) for _ in range(_KILLS)), strict=True)
    rows = {"cancel": cancels, "containers removed": removals, "job runs again": reruns}
    for name, seconds in rows.items():
        print(f"{name:20} median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
