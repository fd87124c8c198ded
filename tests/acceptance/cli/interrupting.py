"""Runs the `sandpool` command, and sends it a real SIGINT at chosen moments.

Usage: python interrupting.py ENTRY MOMENT... -- ARGS...

ENTRY is `script` or `module`. Each MOMENT waits for the one before it, and is one of:

    import:NAME        that module is about to be imported
    finalizer:NAME     the same, with the signal handled inside a `__del__`
    wrapped:NAME       the same, inside code that turns any exception into an ImportError
    call:FUNCTION      a function of that qualified name starts
    return:FUNCTION    it returns (only as the first moment)
    exit:              Python runs its exit handlers
"""

import atexit
import runpy
import signal
import sys

split = sys.argv.index("--")
entry, *moments = sys.argv[1:split]


def reached(moment):
    if moments[:1] != [moment]:
        return False
    print(f"Reached {moments.pop(0)}", flush=True)
    return True


def interrupt():
    signal.raise_signal(signal.SIGINT)


class Finalized:
    def __del__(self):
        interrupt()


class ImportWatcher:
    @staticmethod
    def find_spec(name, *_):
        if reached(f"import:{name}"):
            interrupt()
        elif reached(f"finalizer:{name}"):
            Finalized()
        elif reached(f"wrapped:{name}"):
            try:
                interrupt()
            except BaseException as error:
                raise ImportError("initialization failed") from error


def watch_calls(frame, event, _argument):
    if reached(f"{event}:{frame.f_code.co_qualname}"):
        # Python removes a profile function that raises, so a trace function takes over.
        sys.settrace(watch_calls if moments else None)
        interrupt()


sys.meta_path.insert(0, ImportWatcher)
atexit.register(lambda: reached("exit:") and interrupt())
if moments[0].startswith(("call:", "return:")):
    sys.setprofile(watch_calls)
sys.argv = ["sandpool", *sys.argv[split + 1 :]]
if entry == "module":
    runpy.run_module("sandpool", run_name="__main__")
else:
    from sandpool.cli import main

    sys.exit(main())
