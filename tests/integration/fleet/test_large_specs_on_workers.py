"""Real workers, and jobs whose spec is in the blob store."""

import os

from sandpool import Case, Checker
from tests.support.costly_jobs import deep_path
from tests.support.waiting import eventually

LARGE = {"files": {deep_path(number): "" for number in range(300)}}


def test_jobs_of_both_formats_start_in_order_and_runtimes_still_take_turns(fleet):
    names = ["python 1", "python 2", "python 3 large", "python 4 large", "python 5"]
    names += ["bash 1", "bash 2", "bash 3", "python urgent large"]
    handles = {
        name: fleet.client.submit(
            "",
            runtime=name.split()[0],
            priority="high" if "urgent" in name else "normal",
            args=["\x01" * 100_000] if "large" in name else [],
        )
        for name in names
    }

    fleet.start_worker(slots=1, warm=0)

    assert all(handle.result(120).ok for handle in handles.values())
    order = sorted(handles, key=lambda name: handles[name].info().started_at)
    assert order[:5] == ["python urgent large", "python 1", "bash 1", "python 2", "bash 2"]
    assert [name for name in order[1:] if "python" in name] == names[:5]


def test_a_spec_that_is_slow_to_read_and_then_missing_holds_up_only_its_own_job(fleet):
    checker = Checker(code="raise SystemExit(42 if input() == '300' else 43)")
    code = "import os; print(sum(map(os.path.isdir, os.listdir())))"
    handle = fleet.client.submit(code, cases=[Case(compare=checker)], **LARGE)
    (blob,) = fleet.blob_dir.glob("*/??/*")
    content = blob.read_bytes()
    blob.unlink()
    os.mkfifo(blob)  # Opening it blocks, as a hung mount would.

    fleet.start_worker(slots=2, warm=0)
    eventually(lambda: handle.status() == "running")
    assert fleet.client.run("print(1)", timeout=60).stdout == "1\n"
    assert (handle.status(), handle.info().attempts) == ("running", 1)

    hung = os.open(blob, os.O_RDWR)
    blob.unlink()
    eventually(lambda: handle.info().attempts > 1 and "no longer has" in handle.info().message)
    os.close(hung)
    blob.with_name("restored").write_bytes(content)
    blob.with_name("restored").rename(blob)

    assert [case.passed for case in handle.result(60).cases] == [True]
