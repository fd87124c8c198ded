"""Runs a file in this interpreter as `python3 FILE` would.

Imports only what every interpreter has loaded already, so that a job's files may have any name.
"""

import _ast
import builtins
import marshal
import os
import sys

from supervisor.shutdown import QuickExit


def run_script(
    argv: "list[str]", echo_last: bool, bytecode: bytes = b"", may_exit_quickly: bool = False
) -> None:
    """Run `argv[0]` as `__main__`. With `echo_last`, print the value of a final expression.

    `bytecode` is from bytecode.py, and is used if it is of this very script.
    """
    path = os.path.abspath(argv[0])
    quick_exit = QuickExit() if may_exit_quickly else None
    try:
        _execute(path, _become_main(path, argv), echo_last, bytecode)
        if quick_exit:
            quick_exit.take_if_safe()
        return
    except SystemExit:
        raise
    except BaseException as error:
        crash = error
    _report(crash)  # Outside the handler, where an error of the hook's would be chained to it.
    if isinstance(crash, KeyboardInterrupt):  # The interpreter then ends by that signal.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    del crash
    sys.exit(1)


def _execute(path: str, scope: "dict[str, object]", echo_last: bool, bytecode: bytes) -> None:
    with open(path, "rb", buffering=0) as file:
        source = file.read()
    if not echo_last:
        *origin, code = marshal.loads(bytecode) if bytecode else [b""]
        if origin != [path, source]:
            code = compile(source, path, "exec", dont_inherit=True)
        exec(code, scope)
        return
    tree = compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, _ast.Module)
    last = [tree.body.pop()] if tree.body and isinstance(tree.body[-1], _ast.Expr) else []
    # Compile both before running either, as a syntax error stops a script before it starts.
    body = compile(tree, path, "exec", dont_inherit=True)
    echo = compile(_ast.Interactive(last), path, "single", dont_inherit=True)
    exec(body, scope)
    exec(echo, scope)


def _become_main(path: str, argv: "list[str]") -> "dict[str, object]":
    for name in vars(sys.modules.pop("supervisor")):  # Scanning sys.modules would copy pages.
        sys.modules.pop(f"supervisor.{name}", None)
    sys.argv = argv
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = ["python3", *argv]
    sys.path[0] = os.path.dirname(path)
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
    # A new module, because gc.freeze() would keep the old one's objects from being finalized.
    del sys.modules["__main__"]  # The new one comes last, so any later import shows.
    main = sys.modules["__main__"] = type(sys)("__main__")
    scope = vars(main)
    scope.update(__loader__=loader, __annotations__={}, __builtins__=builtins)
    scope.update(__file__=path, __cached__=None)
    return scope


def _report(crash: BaseException) -> None:
    """Report an uncaught exception as the interpreter would."""
    kind, frames = type(crash), _without_our_frames(crash).__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = kind, crash, frames
    if sys.version_info >= (3, 12):
        sys.last_exc = crash
    try:
        getattr(sys, "excepthook", sys.__excepthook__)(kind, crash, frames)
    except SystemExit:
        raise
    except BaseException as error:
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(error), _without_our_frames(error), error.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(kind, crash, frames)


def _without_our_frames(error: BaseException) -> BaseException:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return error.with_traceback(frames)
