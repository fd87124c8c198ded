"""Code and commands in a session."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import redis

from sandpool import AsyncClient, InvalidJob, Limits, UnknownRuntime
from tests.support.waiting import eventually

SOON = Limits(timeout_s=0.5)


def test_variables_are_kept_and_a_last_expression_is_echoed(session):
    assert session.run("import math\nrows = [1, 2]\nlen(rows)\nrows").stdout == "[1, 2]\n"
    assert session.run("rows.append(math.floor(3.5))").stdout == ""
    assert session.run("print('sum', end=' ')\nsum(rows)").stdout == "sum 6\n"
    assert session.run("_ + 1, __name__").stdout == "(7, '__main__')\n"


def test_an_exception_or_an_exit_ends_the_call_and_keeps_the_state(session):
    session.run("def cost(item):\n    return {}[item]\nkept = 1")

    failed, exited = session.run("cost('cake')"), session.run("import sys; sys.exit(3)")

    assert (failed.status, failed.exit_code, exited.exit_code) == ("error", 1, 3)
    assert failed.stderr.startswith('Traceback (most recent call last):\n  File "<call 2>", line 1')
    assert '"<call 1>", line 2, in cost\n    return {}[item]\n' in failed.stderr
    assert "SyntaxError" in session.run("kept = 2\n(").stderr
    assert "EOFError" in session.run("input()").stderr
    assert session.run("kept").stdout == "1\n"


def test_ordinary_things_work_across_calls(session):
    session.run("def cube(n): return n ** 3\nclass Point: pass")
    session.write("helper.py", "VALUE = 5")
    code = """
import helper, multiprocessing, os, pickle
with multiprocessing.Pool(2) as pool:
    print(pool.map(cube, [2, 3]), helper.VALUE, type(pickle.loads(pickle.dumps(Point()))).__name__)
if os.fork():
    os.wait()
"""

    assert session.run(code).stdout == "[8, 27] 5 Point\n"
    assert session.run("os.getppid()").stdout == "1\n"


def test_the_shell_keeps_its_directory_and_variables(session):
    session.shell("mkdir sub; cd sub; plain=1; declare -i number=2; greet() { echo hi; }")

    result = session.shell("echo $PWD $plain $number; greet; cat; echo oops >&2; (exit 4)")

    assert (result.stdout, result.stderr) == ("/workspace/sub 1 2\nhi\n", "oops\n")
    assert (result.status, result.exit_code) == ("error", 4)
    assert session.shell("echo 'unfinished").exit_code == 2
    assert session.shell("set -e; true").ok
    assert session.shell("false; echo $plain").stdout == "1\n"


DEAF_ONCE = {
    "shell": "(trap 'trap exit INT' INT; while :; do :; done)",
    "run": "import signal\n"
    "signal.signal(2, lambda *_: signal.signal(2, signal.default_int_handler))\n"
    "while True: pass",
}


@pytest.mark.parametrize(("kind", "show"), [("shell", "echo $kept"), ("run", "kept")])
def test_a_call_that_misses_the_first_interrupt_keeps_the_state(session, kind, show):
    call = getattr(session, kind)
    call("kept=1")

    stopped = call(DEAF_ONCE[kind], limits=Limits(cpu_s=0.2))

    assert (stopped.status, stopped.state_lost) == ("cpu_limit", False)
    assert call(show).stdout == "1\n"


def test_no_command_derails_the_next(session):
    session.shell("kept=1; inner() { sleep 60; echo never; }; outer() { inner; echo never; }")

    stopped = session.shell("set -e; outer; echo never", limits=SOON)
    strays = [session.shell(each) for each in ("continue", "break", "unset ${!__*}; set -ux")]
    after = session.shell("echo $kept$unset")

    assert (stopped.status, stopped.stdout, stopped.state_lost) == ("timeout", "", False)
    assert [(each.status, each.state_lost) for each in strays] == [("ok", False)] * 3
    assert (after.stdout, after.stderr) == ("1\n", "")


def test_streams_that_a_call_closed_are_open_for_the_next(session):
    session.run("import sys\nwith open('log', 'w') as sys.stdout: print('away')\nexit()")

    result = session.run("print('back', repr(sys.stdin.read()))")

    assert (result.stdout, result.stderr, session.read("log")) == ("back ''\n", "", b"away\n")


def test_a_shell_that_exits_is_restarted_and_python_is_untouched(session):
    session.run("kept = 1")

    result = session.shell("plain=1; exit 5")

    assert (result.exit_code, result.state_lost) == (5, True)
    assert session.shell("echo [$plain]").stdout == "[]\n"
    assert session.run("kept").stdout == "1\n"


def test_each_call_returns_the_files_that_it_changed(session):
    session.write("given.txt", "input")

    first = session.run("open('a', 'w').write('1'); open('b', 'w').write('1')")
    second = session.shell("printf 2 > a; printf 1 > b; mkdir d; echo new > d/c; ln -s a link")

    assert list(first.files) == ["a", "b"]
    assert {path: file.read() for path, file in second.files.items()} == {
        "a": b"2",
        "d/c": b"new\n",
    }
    assert list(second.files_omitted) == ["link"]
    assert first.files["a"].read() == b"1"
    assert session.run("pass").files == {}


def test_output_streams_while_the_call_runs(session, client):
    wait = "import os, time\nprint('waiting')\nwhile True: time.sleep(0.01)"
    seen = []

    def on_output(event):
        seen.append(event.text)
        raise InterruptedError(client.session(id=session.id).info().busy)

    with pytest.raises(InterruptedError, match="True"):
        session.run(wait, on_output=on_output)

    assert seen[0].startswith("waiting")


@pytest.mark.parametrize("obeys", [True, False])
def test_a_call_that_its_caller_leaves_is_interrupted(session, obeys):
    def leave(_event):
        raise KeyboardInterrupt

    deaf = "" if obeys else "signal.signal(signal.SIGINT, signal.SIG_IGN)"
    code = f"import signal, time; kept = 1\n{deaf}\nprint('on'); time.sleep(300)"
    with pytest.raises(KeyboardInterrupt):
        session.run(code, limits=Limits(timeout_s=300), on_output=leave)

    after = session.run("'kept' in dir()")

    assert (after.stdout, after.state_lost) == (f"{obeys}\n", not obeys)
    assert not session.run("pass").state_lost


def test_a_call_that_its_caller_leaves_before_its_turn_is_skipped(session, shared_fleet):
    given = shared_fleet.settings
    last_posted = partial(_last_posted, shared_fleet, session.info().worker)

    async def leave_both():
        async with AsyncClient(
            given.redis_url, blob_url=given.blob_url, namespace=given.namespace
        ) as client:
            same, running = await client.session(id=session.id), asyncio.Event()
            code = "import time; print('on'); time.sleep(300)"
            first = asyncio.create_task(same.run(code, on_output=lambda _: running.set()))
            await running.wait()
            second = asyncio.create_task(same.run("skipped = False"))
            await asyncio.to_thread(eventually, lambda: b"request" in last_posted())
            for call in (second, first):
                call.cancel()
                await asyncio.wait([call])

    asyncio.run(leave_both())

    assert session.run("'time' in dir(), 'skipped' in dir()").stdout == "(True, False)\n"


def _last_posted(fleet, worker):
    with redis.Redis.from_url(fleet.redis.url) as server:
        entries = server.xrevrange(f"{fleet.namespace}:calls:{worker}", count=1)
    return entries[0][1] if entries else {}


@pytest.mark.parametrize(
    ("kind", "keep", "own_pid", "wait"),
    [
        ("run", "import os, time; kept = 1", "os.getpid()", "time.sleep(300)"),
        ("shell", "kept=1", "echo $$", "while :; do :; done"),
    ],
)
def test_a_call_that_is_slow_to_begin_is_interrupted_once_it_has(
    session, kind, keep, own_pid, wait
):
    call, other = getattr(session, kind), session.shell if kind == "run" else session.run
    call(keep)
    pid = int(call(own_pid).stdout)
    freeze = f"kill -STOP {pid}; (sleep 0.8; kill -CONT {pid}) &"
    other(freeze if kind == "run" else f"import os; os.system({freeze!r})")

    stopped = call(wait, limits=Limits(timeout_s=0.001))

    assert (stopped.status, stopped.state_lost) == ("timeout", False)


def test_a_call_that_is_stopped_before_its_code_has_arrived_keeps_the_state(session):
    session.run("import time; kept = 1")
    slow_to_arrive = "time.sleep(300)  # " + "x" * 200_000

    stopped = session.run(slow_to_arrive, limits=Limits(timeout_s=0.001))

    assert (stopped.status, stopped.state_lost) == ("timeout", False)
    assert session.run("kept").stdout == "1\n"


def test_streamed_output_adds_up_to_the_result(session):
    events = []

    result = session.shell("seq 100000; echo done >&2", on_output=events.append)

    assert "".join(e.text for e in events if e.stream == "stdout") == result.stdout
    assert result.stdout.endswith("99999\n100000\n")
    assert [e.text for e in events if e.stream == "stderr"] == ["done\n"]


def test_a_limit_interrupts_the_call_and_keeps_the_session(session):
    session.run("kept = 1")
    session.shell("kept=2")

    results = [
        session.run("import time; print('before'); time.sleep(60)", limits=Limits(timeout_s=3)),
        session.run("while True: pass", limits=Limits(cpu_s=0.2)),
        session.run("while True: print('x' * 999)", limits=Limits(output_bytes=10)),
        session.shell("while true; do sleep 60; done; echo never", limits=SOON),
    ]

    assert [each.status for each in results] == ["timeout", "cpu_limit", "output_limit", "timeout"]
    assert [each.state_lost for each in results] == [False] * 4
    assert (results[0].stdout, results[3].stdout) == ("before\n", "")
    assert (session.run("kept").stdout, session.shell("echo $kept").stdout) == ("1\n", "2\n")


@pytest.mark.parametrize(
    ("limit", "status"), [({"timeout_s": 3}, "timeout"), ({"cpu_s": 0.3}, "cpu_limit")]
)
def test_code_that_ignores_the_interrupt_is_killed_and_the_result_says_so(session, limit, status):
    session.run("kept = 1; open('file', 'w').write('stays')")

    result = session.run("sum(range(10**12))", limits=Limits(**limit))

    assert (result.status, result.state_lost) == (status, True)
    assert "variables were lost" in result.message
    after = session.run("print(open('file').read()); kept")
    assert (after.stdout, after.state_lost) == ("stays\n", False)
    assert "NameError" in after.stderr


def test_memory_is_limited_across_calls_and_a_kill_keeps_the_session(client):
    with client.session(limits=Limits(memory_mb=100)) as session:
        session.write("upload", bytes(70 << 20))  # Not the code's own memory.
        assert session.run("first = b'x' * (60 << 20)").ok

        result = session.run("second = b'x' * (60 << 20)")

        assert (result.status, result.state_lost) == ("memory_limit", True)
        assert session.run("'first' in dir()").stdout == "False\n"


def test_an_interpreter_that_died_between_calls_is_reported_at_the_next(session):
    pid = session.run("import os; os.getpid()").stdout.strip()
    session.shell(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")

    result = session.run("1 + 1")

    assert (result.status, result.stdout, result.state_lost) == ("ok", "2\n", True)


def test_a_background_process_lives_on_and_is_not_blocked_by_its_output(session):
    session.shell("(seq 200000; touch printed; sleep 60) & server=$!")

    assert session.shell("until [ -e printed ]; do sleep 0.02; done; kill $server").ok


def test_calls_from_many_threads_run_one_at_a_time_and_once_each(session):
    session.run("import time; count = 0")
    add = "seen = count; time.sleep(0.01); count = seen + 1; count"

    with ThreadPoolExecutor(8) as threads:
        counts = [int(result.stdout) for result in threads.map(session.run, [add] * 24)]

    assert sorted(counts) == list(range(1, 25))


def test_another_process_reattaches_without_closing_it(session, shared_fleet):
    session.run("shared = 41")
    program = f"""
from sandpool import Client
with Client().session(id={session.id!r}) as session:
    session.run("shared += 1")
"""

    subprocess.run([sys.executable, "-c", program], env=shared_fleet.env(), check=True)

    assert session.run("shared").stdout == "42\n"


def test_the_async_session_does_the_same(shared_fleet, tmp_path):
    given = shared_fleet.settings
    texts = []

    async def collect(event):
        texts.append(event.text)

    async def use():
        async with AsyncClient(
            given.redis_url, blob_url=given.blob_url, namespace=given.namespace
        ) as client:
            async with client.session() as session:
                await session.write("in", "5")
                await session.run("n = int(open('in').read())")
                same = await client.session(id=session.id)
                await same.run(
                    "print(n * 2, file=open('out', 'w'), flush=True); n", on_output=collect
                )
                await session.upload((await session.download("out", tmp_path))[0], "copy")
                names = [entry.path for entry in await session.list()]
                found = names, await session.read("copy"), (await session.shell("cat in")).stdout
            return found, session.id in [each.id for each in (await client.status()).sessions]

    assert asyncio.run(use()) == ((["copy", "in", "out"], b"10\n", "5"), False)
    assert "".join(texts) == "5\n"


def test_bad_calls_are_refused_and_cost_nothing(session, client):
    refused = {
        "set memory_mb when you open": lambda: session.run("1", limits=Limits(memory_mb=64)),
        "over the ceiling of 300": lambda: session.shell("true", limits=Limits(timeout_s=999)),
        "NUL": lambda: session.run("'\0'"),
        "idle_timeout_s": lambda: client.session(idle_timeout_s=0),
    }
    for words, call in refused.items():
        with pytest.raises(InvalidJob, match=words):
            call()
    with pytest.raises(UnknownRuntime):
        client.session("cobol")
    with client.session("bash") as shell_only, pytest.raises(InvalidJob, match="use `shell`"):
        shell_only.run("1")

    assert session.info().calls == 0
