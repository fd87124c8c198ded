"""The main job: code and files in, a result and files out."""

import asyncio
import copy
import json
import pickle

import pytest

from sandpool import AsyncClient, InvalidJob, Job, Limits, Result, WaitTimeout
from tests.support.waiting import until_output

UNTIL_STOPPED = "import time; print('started'); time.sleep(120)"


def text_of(events, stream):
    return "".join(event.text for event in events if event.stream == stream)


def test_a_job_gets_its_input_and_returns_its_output_and_files(client, tmp_path):
    (tmp_path / "local.txt").write_text("from a path")
    code = """
import os, pathlib, sys
print(input(), sys.argv[1:], os.environ["GREETING"])
print([pathlib.Path(name).read_bytes() for name in ("text.txt", "in/raw.bin", "local.txt")])
os.makedirs("out/deep")
pathlib.Path("out/deep/new.bin").write_bytes(bytes(range(256)))
pathlib.Path("text.txt").write_text("changed")
sys.exit("bye")
"""
    files = {"text.txt": "é", "./in//raw.bin": b"\xff", "local.txt": tmp_path / "local.txt"}
    job = Job(code=code, stdin="hi\n", args=["a b", "-c"], env={"GREETING": "yo"}, files=files)

    result = client.run(job, metadata={"order": 17})

    assert result.stdout == "hi ['a b', '-c'] yo\n[b'\\xc3\\xa9', b'\\xff', b'from a path']\n"
    assert (result.status, result.exit_code, result.stderr) == ("error", 1, "bye\n")
    assert (result.attempts, result.metadata, result.ok) == (1, {"order": 17}, False)
    assert {path: file.read() for path, file in result.files.items()} == {
        "text.txt": b"changed",
        "out/deep/new.bin": bytes(range(256)),
    }
    assert result.files["text.txt"].save(tmp_path / "a/b.txt").read_text() == "changed"
    assert json.loads(result.model_dump_json())["files"]["text.txt"]["size_bytes"] == 7


def test_large_code_input_and_output_pass_through_the_blob_store(client, shared_fleet):
    data = bytes(range(256)) * 4000
    code = "#" * 100_000 + "\nimport sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"

    handle = client.submit(code, stdin=data)

    assert handle.result().stdout_bytes == data
    assert b"".join(event.data for event in handle.events()) == data
    redis, prefix = shared_fleet.redis.client, shared_fleet.namespace
    assert redis.memory_usage(f"{prefix}:job:{handle.id}") < 5000
    assert redis.xlen(f"{prefix}:events:{handle.id}") == 2


def test_a_produced_file_can_be_the_next_jobs_input(client):
    made = client.run("open('a', 'w').write('handed on')").files["a"]

    assert client.run("cat b", runtime="bash", files={"b": made}).stdout == "handed on"


def test_the_workspace_grows_to_hold_large_inputs_unless_disk_mb_is_given(client):
    code = "import os; print(os.path.getsize('big') >> 20, os.statvfs('.').f_bavail >> 8)"

    size_mb, free_mb = client.run(code, files={"big": bytes(60 << 20)}).stdout.split()

    assert (size_mb, free_mb) == ("60", "100")


def test_a_result_survives_pickling_and_copying(client):
    result = client.run("open('a', 'w').write('kept'); print(1)")

    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert twin == result
        assert twin.files["a"].read_text() == "kept"
    assert Result.model_validate_json(result.model_dump_json()).stdout == "1\n"


def test_output_arrives_while_the_program_runs_and_a_cancel_keeps_it(client):
    handle = client.submit("open('so-far', 'w').close()\n" + UNTIL_STOPPED)

    until_output(handle, "started")

    assert handle.status() == "running"
    with pytest.raises(WaitTimeout, match="is still running"):
        handle.result(timeout=0.01)
    assert client.job(handle.id).cancel()
    result = handle.result(timeout=30)
    assert (result.status, result.stdout, list(result.files)) == (
        "cancelled",
        "started\n",
        ["so-far"],
    )
    assert not handle.cancel()


def test_events_are_replayed_from_the_start_in_their_order(client):
    code = """
import fcntl, os, termios
for stream, data in ((1, b"caf\\xc3"), (2, b"warning"), (1, b"\\xa9 \\xff")):
    open(stream, "wb", buffering=0, closefd=False).write(data)
    while any(fcntl.ioctl(stream, termios.FIONREAD, bytes(4))):  # Until it has been read.
        os.sched_yield()
"""
    handle = client.submit(code)

    for events in (list(handle.events()), list(handle.events())):
        assert [(event.type, event.stream, event.text) for event in events] == [
            ("queued", None, ""),
            ("started", None, ""),
            ("output", "stdout", "caf"),
            ("output", "stderr", "warning"),
            ("output", "stdout", "é \ufffd"),
            ("finished", None, ""),
        ]
        assert events[-1].result == handle.result()
        assert text_of(events, "stdout") == handle.result().stdout == "café \ufffd"
        assert text_of(events, "stderr") == "warning"


def test_output_beyond_what_streams_live_still_reaches_a_follower(client):
    code = "import time\nfor n in range(60): print(str(n % 10) * 100_000); time.sleep(0.005)"

    events = list(client.submit(code, limits=Limits(output_bytes=8 << 20)).events())

    assert text_of(events, "stdout") == "".join(str(n % 10) * 100_000 + "\n" for n in range(60))


def test_map_keeps_the_order_and_reads_jobs_only_as_needed(client):
    asked = []

    def jobs():
        for n in range(6):
            asked.append(n)
            yield f"print({n})"

    results = client.map(jobs(), max_in_flight=3)

    assert (next(results).stdout, asked) == ("0\n", [0, 1, 2])
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(1, 6)]


def test_map_gives_the_results_before_a_bad_job_and_then_raises(client):
    results = client.map(["print(1)", Job(code="", runtime="nothing"), "print(3)"])

    assert next(results).stdout == "1\n"
    with pytest.raises(InvalidJob, match="no runtime 'nothing'"):
        next(results)


def test_leaving_map_early_cancels_what_is_in_flight(client):
    results = client.map(["print(1)", Job(code=UNTIL_STOPPED, metadata={"left": "early"})])
    next(results)

    results.close()

    (left,) = [info for info in client.jobs(limit=5) if info.metadata == {"left": "early"}]
    assert client.job(left.id).result(timeout=30).status == "cancelled"


def test_the_async_client_does_all_that_the_sync_one_does(shared_fleet):
    settings = shared_fleet.settings
    client = AsyncClient(
        settings.redis_url, blob_url=settings.blob_url, namespace=settings.namespace
    )

    async def use():
        async with client:
            endless = await client.submit(UNTIL_STOPPED)
            # Waiting for one job holds up no other.
            waiting = asyncio.create_task(endless.result())
            result = await client.run("print(open('a').read(3))", files={"a": "x" * 100_000})
            mapped = [each.stdout async for each in client.map(["print(1)", "print(2)"])]
            async for event in endless.events():
                if event.text:
                    await endless.cancel()
            batch = await client.submit_batch(["open('f', 'w').write('g')"])
            await batch.wait()
            made = [each.files["f"].read() async for each in batch.results()]
            return result.stdout, mapped, (await waiting).status, made

    assert asyncio.run(use()) == ("xxx\n", ["1\n", "2\n"], "cancelled", [b"g"])
    assert asyncio.run(client.status()).workers  # From a second event loop.
