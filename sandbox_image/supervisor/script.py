"""Runs a file in this interpreter as `python3 FILE` would.

Imports only what every interpreter has loaded already, so that a job's files may have any name.
"""

import _ast
import builtins
import os
import sys


def run_script(argv: "list[str]", echo_last: bool) -> None:
    """Run `argv[0]` as `__main__`. With `echo_last`, print the value of a final expression."""
    path = os.path.abspath(argv[0])
    scope = _become_main(path, argv)
    try:
        with open(path, "rb") as file:
            source = file.read()
        if not echo_last:
            exec(compile(source, path, "exec", dont_inherit=True), scope)
            return
        tree = compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, _ast.Module)
        last = [tree.body.pop()] if tree.body and isinstance(tree.body[-1], _ast.Expr) else []
        # Compile both before running either, as a syntax error stops a script before it starts.
        body = compile(tree, path, "exec", dont_inherit=True)
        echo = compile(_ast.Interactive(last), path, "single", dont_inherit=True)
        exec(body, scope)
        exec(echo, scope)
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames(path)
        raise


def _become_main(path: str, argv: "list[str]") -> "dict[str, object]":
    for name in [name for name in sys.modules if name.partition(".")[0] == "supervisor"]:
        del sys.modules[name]
    sys.argv = argv
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = ["python3", *argv]
    sys.path[0] = os.path.dirname(path)
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
    scope = vars(sys.modules["__main__"])
    scope.clear()
    scope.update(__name__="__main__", __doc__=None, __package__=None, __loader__=loader)
    scope.update(__spec__=None, __annotations__={}, __builtins__=builtins)
    scope.update(__file__=path, __cached__=None)
    return scope


def _hide_our_frames(path: str) -> None:
    """Have the interpreter report the escaping exception from the program's first frame on."""
    report = sys.excepthook

    def report_program(kind: "type[BaseException]", error: BaseException, _: object) -> None:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        sys.excepthook = report
        report(kind, error.with_traceback(frames), frames)

    sys.excepthook = report_program
