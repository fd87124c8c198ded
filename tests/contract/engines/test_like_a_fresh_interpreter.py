"""A fork of the warm interpreter behaves as `python3 main.py` does."""
# ruff: noqa: E501 - one program to a line

import pytest

from sandpool import Case, Job, Limits

PROGRAMS = {
    "traceback": "def f():\n    return 1 / 0\n\nf()",
    "chained-traceback": "try:\n    {}['a']\nexcept KeyError as e:\n    raise OSError('b') from e",
    "traceback-in-a-library": "import json\njson.loads('{')",
    "traceback-in-a-thread": "import threading\nthreading.Thread(target=lambda: 1 / 0).start()",
    "caught-traceback": "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()",
    "name-suggestion": "colour = 1\nprint(color)",
    "syntax-error": "print('never')\nif True print(1)",
    "unclosed-bracket": "print(1,\n2",
    "indentation-error": "if True:\nprint(1)",
    "tab-error": "if True:\n        a = 1\n\tb = 2",
    "late-syntax-error": "print('never')\nreturn 1",
    "syntax-error-in-exec": "exec('1 +')",
    "syntax-warning": "a = 1\nprint(a is 1)",
    "deprecation-warning": "import warnings\nwarnings.warn('old', DeprecationWarning)",
    "own-excepthook": "import sys, traceback\nsys.excepthook = lambda k, e, t: traceback.print_tb(t)\n1 / 0",
    "broken-excepthook": "import sys\nsys.excepthook = lambda *_: [][0]\n1 / 0",
    "no-excepthook": "import sys\nsys.excepthook = None\n1 / 0",
    "exit-hook-after-a-crash": "import atexit, sys, traceback\natexit.register(lambda: traceback.print_tb(sys.last_traceback))\n1 / 0",
    "exit-none": "import sys; sys.exit()",
    "exit-number": "exit(300)",
    "exit-negative": "quit(-1)",
    "exit-text": "raise SystemExit('bad input')",
    "exit-tuple": "import sys; sys.exit((1, 2))",
    "exit-at-once": "import os; print('a', flush=True); os._exit(3)",
    "base-exception": "raise GeneratorExit",
    "keyboard-interrupt": "raise KeyboardInterrupt",
    "sigint": "import signal\nsignal.raise_signal(signal.SIGINT)",
    "sigterm": "import os, time; os.kill(os.getpid(), 15); time.sleep(99)",
    "own-group": "import os, time; os.killpg(0, 15); time.sleep(99)",
    "alarm": "import signal\nsignal.signal(14, lambda *_: exit(4))\nsignal.setitimer(0, 0.01)\nwhile True: pass",
    "segfault": "import ctypes; ctypes.string_at(0)",
    "signal-state": "import signal\nprint([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(0, []))",
    "broken-pipe": "import os\nr, w = os.pipe(); os.close(r); os.write(w, b'x')",
    "descriptors": "import os; print(os.listdir('/proc/self/fd'), os.open('main.py', 0), [os.get_blocking(n) for n in range(3)])",
    "streams": "import sys\nfor s in sys.stdin, sys.stdout, sys.stderr: print(s, s.buffer, s.errors, s.seekable(), s.isatty(), s.line_buffering, s.write_through)",
    "streams-by-path": "open('/dev/stdout', 'w').write(open('/dev/stdin').read())",
    "streams-by-number": "print(open(0).read(), file=open(1, 'w'))",
    "closed-stdout": "import sys; print('a'); sys.stdout.close()",
    "rewrapped-stdout": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-16')\nprint('é')",
    "order-with-a-child": "import os; print('a'); os.system('cat; echo b')",
    "globals": "print([(k, type(v)) for k, v in globals().items()], __file__, __name__)",
    "docstring": "'''About.'''\nprint(__doc__)",
    "arguments": "import sys; print(sys.argv, sys.orig_argv[-3:], sys.path, sys.executable, sys.flags)",
    "process": "import os; print(os.getcwd(), os.umask(0), os.getsid(0) == os.getpid(), os.nice(0))",
    "environment": "import os; os.environ.pop('FRESH', 0); print(sorted(os.environ.items()))",
    "locale": "import locale, sys; print(locale.getpreferredencoding(), sys.getfilesystemencoding(), 'é')",
    "pickling": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "own-source": "import inspect\ndef f(): pass\nprint(inspect.getsource(f))",
    "importing-itself": "print(__name__)\nimport main",
    "importing-a-new-file": "open('made.py', 'w').write('print(1)')\nimport made",
    "no-supervisor": "import supervisor",
    "finalizers": "class A:\n    def __del__(self): print('gone')\na = A()\nb = A(); b.b = b",
    "finalizers-after-a-crash": "class A:\n    def __del__(self): print('gone')\na = A()\n1 / 0",
    "unclosed-file-after-a-crash": "file = open('out', 'w')\nfile.write('kept')\n1 / 0",
    "finalizer-of-a-slotted-class": "class A:\n    __slots__ = ()\n    def __del__(self): print('gone')\na = A()",
    "finalizer-hidden-from-the-collector": "import gc\nfile = open('out', 'w')\nfile.write('kept')\ngc.freeze()",
    "talkative-metaclass": "class M(type):\n    def __getattr__(cls, name): print(name)\nclass A(metaclass=M): pass\na = A()",
    "unclosed-file": "file = open('out', 'w')\nfile.write('kept')",
    "unclosed-file-among-many-objects": "many = [[n] for n in range(10**5)]\nfile = open('out', 'w')\nfile.write('kept')",
    "suspended-generator": "def f():\n    try: yield\n    finally: print('closed')\ng = f(); next(g)",
    "coroutine-never-awaited": "async def f(): pass\nc = f()",
    "weak-reference-callback": "import sys, weakref\nclass A: pass\na = A(); sys.kept = weakref.ref(a, lambda _, say=print: say('gone'))",
    "exit-hook": "import atexit; atexit.register(print, 'bye')",
    "own-stdout": "import os, sys\nclass Out:\n    def flush(self): os.write(1, b'flushed')\nsys.stdout = Out()",
    "output-that-cannot-be-flushed": "import os; print('a'); os.close(1)",
    "garbage": "import gc; print(gc.isenabled(), gc.get_threshold())",
    "deep-recursion": "import sys\nsys.setrecursionlimit(10**5)\nf = lambda n: n and f(n - 1)\nprint(f(9000))",
    "fork": "import os\nif os.fork(): print(os.wait()[1])\nelse: 1 / 0",
    "process-pool": "from concurrent.futures import ProcessPoolExecutor as P\ndef f(n): return -n\nwith P(2) as p: print(list(p.map(f, [1, 2])))",
    "forkserver": "import multiprocessing as m\ndef f(): print(__name__)\nif __name__ == '__main__':\n    m.get_context('forkserver').Process(target=f).start()",
    "unittest": "import io, unittest as u\nclass T(u.TestCase):\n    def test(self): print('ran'); self.fail()\nu.main(argv=['t'], testRunner=u.TextTestRunner(io.StringIO()))",
    "doctest": "def f():\n    '''>>> f()\n    1'''\nimport doctest; print(doctest.testmod())",
    "coding-line": "# coding: latin-1\nprint('é')\n1 / 0",
    "windows-source": "\ufeffprint('''a\r\nb''')\r\n1 / 0\r\n",
    "future-import": "from __future__ import annotations\ndef f(a: Missing): pass\nprint(f.__annotations__)",
    "empty": "",
}  # fmt: skip


@pytest.fixture(scope="module")
def endings(client):
    """Each program's ending as a fork, and in the fresh interpreter that `env` brings about."""
    cases = [
        Case(name=name, code=code, stdin="input\n", args=["-x", "two words"])
        for name, code in PROGRAMS.items()
    ]
    jobs = [Job(cases=cases, env=env, limits=Limits(timeout_s=120)) for env in ({}, {"FRESH": "1"})]
    return [{case.name: _ending(case) for case in each.cases} for each in client.map(jobs)]


def _ending(case):
    files = {path: file.read() for path, file in case.files.items()}
    return case.status, case.exit_code, case.signal, case.stdout, case.stderr, files


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fork_ends_as_a_fresh_interpreter_does(endings, name):
    forked, fresh = endings
    assert forked[name] == fresh[name]


def test_the_comparison_is_between_a_fork_and_a_fresh_interpreter(client):
    code = "print('supervisor' in open('/proc/self/cmdline').read())"

    results = client.map([Job(code=code), Job(code=code, env={"FRESH": "1"})])

    assert [result.stdout for result in results] == ["True\n", "False\n"]
