"""What a job brings with it arrives as it would on an ordinary machine."""

import pytest

from sandpool import Case, Job
from tests.support.jobs import bash, python

ECHOES = {
    "1\n'last'": "'last'\n",
    "print('once')": "once\n",
    "None": "",
    "a = 1": "",
    "": "",
    "if True:\n    1": "",
    "(1 +\n 2)  # A comment.\n\n": "3\n",
    "a = 2; a * 2": "4\n",
    "ast = tree = last = scope = compile = exec = repr = 5\nast": "5\n",
    "from __future__ import annotations\ndef f(a: Missing): pass\nf.__annotations__['a']": (
        "'Missing'\n"
    ),
    "'''About.'''\n__doc__": "'About.'\n",
    "import sys\nsys.argv": "['main.py']\n",
}
ARGS = ["", "two words", "-c", "$HOME", "*", "é\n"]
PRINTS = {
    "arguments": (python("import sys; print(sys.argv[1:])", args=ARGS), f"{ARGS}\n"),
    "shell-arguments": (bash('printf "%s|" "$@"', args=ARGS), "|".join([*ARGS, ""])),
    "variables": (bash('echo "$A|$B"', env={"A": "é =", "B": ""}), "é =|\n"),
    "own-path": (python("import os; print(os.environ['PATH'])", env={"PATH": "/no"}), "/no\n"),
    "variables-that-python-reads-first": (
        python(
            "import sys, time; print(sys.flags.hash_randomization, time.tzname[0])",
            env={"PYTHONHASHSEED": "0", "TZ": "Asia/Tokyo"},
        ),
        "0 JST\n",
    ),
    "own-module-named-like-a-loaded-one": (
        python("import json", files={"json.py": "print(1)"}),
        "1\n",
    ),
    "own-package-named-like-a-loaded-one": (
        python("import signal", files={"signal/__init__.py": "print(1)"}),
        "1\n",
    ),
    "own-module-named-supervisor": (
        python("import supervisor", files={"supervisor.py": "print(1)"}),
        "1\n",
    ),
    "echo-with-a-shadowing-module": (
        python("import json; json.a", files={"json.py": "a = 1"}, echo_last=True),
        "1\n",
    ),
    "coding-line": (python("# -*- coding: latin-1 -*-\nprint('é')"), "é\n"),
    "coding-line-that-is-wrong": (python("# coding: ascii\nprint('語')"), "語\n"),
    "windows-script": (Job(code="\ufeffa=1\r\necho $a\r\n", runtime="bash"), "1\n"),
    "input-script": (bash("bin/tool", files={"bin/tool": "#!/bin/sh\necho ran"}), "ran\n"),
    "made-program": (bash("cp /bin/echo /tmp/e; /tmp/e ran"), "ran\n"),
    "filter-after-the-end": (bash("exec > >(cat); echo last"), "last\n"),
    "filter-that-waits-for-a-processor": (
        python(
            """
            import os, time
            if os.fork() == 0:
                while time.process_time() < 0.04: pass
                print("last")
            os._exit(0)
            """,
            cpus=0.1,
        ),
        "last\n",
    ),
    "terminal": (python("import os; a, b = os.openpty(); print(os.isatty(b))"), "True\n"),
    "binary-stdin": (bash("xxd -p", stdin=b"\0\xff\r\n"), "00ff0d0a\n"),
    "stdin-and-stdout-at-once": (bash("cat", stdin="line\n" * 200_000), "line\n" * 200_000),
    "unittest": (
        python(
            """
            import unittest
            class Test(unittest.TestCase):
                def test(self): print("ran")
            unittest.main()
            """
        ),
        "ran\n",
    ),
}


@pytest.mark.parametrize(("job", "printed"), PRINTS.values(), ids=PRINTS.keys())
def test_the_program_prints_what_it_would_elsewhere(result, printed):
    assert (result.status, result.stdout) == ("ok", printed), result.stderr


@pytest.mark.parametrize("env", [{}, {"FRESH": "1"}], ids=["forked", "fresh"])
def test_only_a_final_expression_is_echoed_and_errors_look_as_usual(client, env):
    wrong = ["a = 0\n1 / a", "print('never')\n(yield)"]
    cases = [Case(code=code) for code in [*ECHOES, *wrong]]

    *echoed, crash, refusal = client.run(Job(cases=cases, echo_last=True, env=env)).cases

    assert [(case.status, case.stdout) for case in echoed] == [("ok", x) for x in ECHOES.values()]
    start = 'Traceback (most recent call last):\n  File "/workspace/main.py", line 2, in <module>\n'
    assert crash.stderr.startswith(start)
    assert (refusal.stdout, refusal.exit_code) == ("", 1)
    assert refusal.stderr.startswith('  File "/workspace/main.py", line 2')
