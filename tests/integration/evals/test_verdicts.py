"""What real samples get in a real sandbox."""

import json
from functools import partial
from textwrap import dedent

import pytest

from sandpool.evals.harness import REPORT_LOST
from sandpool.evals.jobs import SampleBatch
from tests.support.evals import RIGHT, WRONG, Files, sample, write_lines

EXITED = "failed: exited with code 0 before its tests ended"

# From what a sample does, to its completion and its verdict.
SAMPLES = {
    "is right": (RIGHT, "passed"),
    "is wrong": (WRONG, "failed: not five"),
    "is empty": ("", "failed: expected an indented block"),
    "does not compile": ("    return )", "failed: unmatched ')' (<string>, line 2)"),
    "holds a NUL": (RIGHT + "\0", "failed: source code string cannot contain null bytes"),
    "holds half a character": (RIGHT + "# \ud83d", "failed: 'utf-8' codec can't encode"),
    "is not ASCII": ("    raise ValueError('é😀\\ud83d\\n')", "failed: é😀\ud83d\n"),
    "has a main block": (RIGHT + "if __name__ == '__main__':\n    1 / 0", "passed"),
    "counts on our imports": ("    return os.sep", "failed: name 'os' is not defined"),
    "has a bad annotation": (RIGHT + "x: Missing = 1", "failed: name 'Missing' is not defined"),
    "calls sys.exit": (RIGHT + "import sys; sys.exit(0)", "failed: 0"),
    "calls os._exit": (RIGHT + "import os; os._exit(0)", EXITED),
    "becomes another program": (RIGHT + "import os; os.execlp('true', 'true')", EXITED),
    "reads its input": (RIGHT + "input()", "failed: "),
    "reads all its input": (RIGHT + "import sys; sys.stdin.read()", "failed: "),
    "crashes": (RIGHT + "import os; os.abort()", "failed: killed by signal 6"),
    "hogs memory": (RIGHT + "x = b'x' * 2**30", "failed: ran out of memory"),
    "prints a lot": (RIGHT + "for _ in range(10**5): print('\\ud83d' * 10**4)", "passed"),
    "floods its descriptors": (
        RIGHT + "import os\nfor _ in range(500): os.write(1, bytes(10**5)); os.write(2, b'x')",
        "passed",
    ),
    "closes everything": (
        RIGHT + "import os, sys; sys.stdout.close(); os.closerange(0, 256)",
        "passed",
    ),
    "closes everything and is wrong": (
        WRONG + "import os; os.closerange(0, 256)",
        "failed: not five",
    ),
    "redirects everything": (
        RIGHT + "import os\nfor fd in range(1, 20): os.dup2(0, fd)",
        "passed",
    ),
    "floods every descriptor": (
        RIGHT
        + dedent("""
            import contextlib, os
            for fd in range(20):
                with contextlib.suppress(OSError): os.write(fd, bytes(10**5))
        """),
        "passed",
    ),
    "exits as if unheard": (
        RIGHT + f"import os; os._exit({REPORT_LOST})",
        f"failed: exited with code {REPORT_LOST}",
    ),
    "leaves a thread running": (
        RIGHT + "import threading, time; threading.Thread(target=time.sleep, args=[999]).start()",
        "passed",
    ),
    "leaves an exit hook": (RIGHT + "import atexit; atexit.register(input)", "passed"),
    "forks": (RIGHT + "import os; os.fork(); os.fork()", "passed"),
    "makes a process group": (RIGHT + "import os; os.setpgrp()", "passed"),
    "is refused a privilege": (RIGHT + "import os; os.setuid(0)", "failed: [Errno 1]"),
    "passes only in a fork": (RIGHT + "import os\nif os.fork(): os.wait(); os._exit(0)", EXITED),
    "replaces what the harness uses": (
        RIGHT + "import os; os._exit = os.getpid = os.write = os.fstat = None",
        "passed",
    ),
    "has a huge message": ("    raise ValueError('😀' * 10**7)", "failed: " + "😀" * 2000 + "..."),
    "has an unprintable error": (
        "    raise type('Odd', (Exception,), {'__str__': None})",
        "failed: Odd",
    ),
    "prints a pass": (WRONG + "import os; os.write(1, b'passed'); os._exit(0)", EXITED),
    "prints a pass as its harness": (
        WRONG
        + dedent("""
            import os
            way_out = '/proc/self/fd/3' if os.getppid() == 1 else f'/proc/{os.getppid()}/fd/1'
            with open(way_out, 'w') as out:
                out.write('0' * 32 + 'passed' + '0' * 32)
            os._exit(0)
        """),
        EXITED,
    ),
    "kills its watcher": (
        WRONG + "import os, time; os.closerange(0, 256); os.kill(os.getppid(), 9)\n"
        "if os.getsid(0) != os.getpid(): time.sleep(999)",
        "failed: stopped its harness",
    ),
}

NEIGHBOURS = [
    "import builtins, math; builtins.abs = math.pi = None",
    "[open(f'{d}/fractions.py', 'w').write('1 / 0') for d in ('/workspace', '/tmp', '/dev/shm')]",
    "open('/workspace/main.py', 'w').write('')",
    "os.chmod('/tmp', 0); os.chmod('/workspace', 0)",
    "open('/tmp/full', 'wb').write(bytes(101 * 2**20))",
    "os.kill(-1, 9)",
    "[os.kill(1, number) for number in (2, 15, 19, 9)]",
    "import resource; resource.prlimit(1, resource.RLIMIT_AS, (2**26, 2**26))",
    "os.setpriority(os.PRIO_PROCESS, 1, 19)",
    "import time\nwhile os.fork(): pass\nos.setsid(); time.sleep(999)",
    "import socket\ns = socket.create_server(('127.0.0.1', 4000))\n"
    "c = socket.create_connection(('127.0.0.1', 4000)); s.accept()[0].close()",
]
FUSSY = RIGHT + dedent("""
    import fractions, math, os, socket
    assert abs(-math.pi) > 3 and not os.listdir('/tmp') and not os.listdir('/dev/shm')
    assert len([name for name in os.listdir('/proc') if name.isdigit()]) == 2
    socket.socket().bind(('127.0.0.1', 4000))
    open('scratch', 'wb').write(bytes(2**20))
    room = bytearray(2**27)
""")


@pytest.fixture(scope="module", params=[False, True], ids=["at first", "watched"])
def verdicts(request, client, tmp_path_factory):
    files = Files(tmp_path_factory.mktemp("verdicts"))
    files.complete(*(completion for completion, _ in SAMPLES.values()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "sandpool.evals.runner.SampleBatch", partial(SampleBatch, watched=request.param)
        )
        files.evaluate(client, memory_mb=128, timeout_s=20)
    return dict(zip(SAMPLES, files.verdicts(), strict=True))


@pytest.mark.parametrize("behaviour", SAMPLES)
def test_the_verdict_is_right_for_a_sample_that(verdicts, behaviour):
    assert verdicts[behaviour].startswith(SAMPLES[behaviour][1])


def test_no_sample_changes_the_verdict_of_the_next_in_its_job(client, files, monkeypatch):
    monkeypatch.setattr("sandpool.evals.runner.batch_size", lambda *_: 200)
    files.complete(*(c for code in NEIGHBOURS for c in (f"{WRONG}import os\n{code}", FUSSY)))

    files.evaluate(client, timeout_s=20)

    assert files.verdicts()[1::2] == ["passed"] * len(NEIGHBOURS)
    assert "passed" not in files.verdicts()[::2]


def test_cpu_time_decides_a_timeout_and_the_wall_clock_only_at_length(client, files):
    files.complete(
        "    while True: pass",
        "    import time; time.sleep(999)",
        RIGHT + "import time; time.sleep(1.7)",  # Over the first wall limit.
    )

    result = files.evaluate(client, timeout_s=0.2)

    assert files.verdicts() == ["timed out", "timed out", "passed"]
    assert result.timed_out == 2


def test_a_child_that_a_sample_leaves_running_costs_it_no_time(client, files):
    files.complete(RIGHT + "import os\nif not os.fork():\n    while True: pass")

    files.evaluate(client, timeout_s=0.1)

    assert files.verdicts() == ["passed"]


def test_mbpp_runs_imports_then_completion_then_set_up_then_tests(client, files):
    problems = [
        {"task_id": 56, "prompt": "Prose.", "test_imports": [], "test_list": ["assert check(1)"]},
        {"task_id": 57, "test_imports": ["import math"], "test_list": ["assert f() == math.pi"]},
        {"task_id": 58, "test_setup_code": "n = Node()", "test_list": ["assert n", "assert n.x"]},
    ]
    files.problems.write_text(json.dumps(problems))
    samples = [
        sample("def check(n): return n", 56),
        sample("def check(n): return 0", "56"),
        sample("PI = math.pi\ndef f(): return PI", 57),
        sample("class Node:\r\n\tx = 1", 58),
        sample("class Node:\r\n\tx = 0", 58),
    ]
    write_lines(files.samples, samples)

    result = files.evaluate(client, isolate_each=True)

    assert files.verdicts() == ["passed", "failed: ", "passed", "passed", "failed: "]
    assert list(result.tasks) == [56, 57, 58]
