"""A session's Python REPL: it runs every call's code in the same `__main__` module.

Usage: python3 interpreter.py COMMANDS_FD REPLIES_FD LAST_FIGURE. A command ends with a NUL. Its
reply is `>` once it can be interrupted, and then an exit code on one line.
"""

from __future__ import annotations

import ast
import builtins
import importlib
import io
import itertools
import linecache
import os
import signal
import sys
import traceback
import types


class Interpreter:
    """The loop that reads a command, runs it, and replies."""

    def __init__(self, commands_fd: int, replies_fd: int) -> None:
        self._commands_fd = commands_fd
        self._replies_fd = replies_fd
        self._pid = os.getpid()
        self._calls = 0
        self._running = False
        self._main = types.ModuleType("__main__")
        vars(self._main)["__builtins__"] = builtins

    def serve(self) -> None:
        for fd in (self._commands_fd, self._replies_fd):
            os.set_inheritable(fd, False)
        self._own_module = sys.modules["__main__"]  # Its globals must outlive the swap.
        sys.modules["__main__"] = self._main
        sys.argv, sys.path[0] = [""], ""
        sys.displayhook = _echo
        while True:
            # Set for each call, since the last may have replaced it.
            signal.signal(signal.SIGINT, self._interrupt)
            _reopen_streams()
            code = self._call(self._next_command())
            _flush()
            if os.getpid() != self._pid:  # The code forked, and its child has come back too.
                os._exit(code)
            os.write(self._replies_fd, b"%d\n" % code)

    def _next_command(self) -> str:
        command = bytearray()
        while not command.endswith(b"\0"):
            command += os.read(self._commands_fd, 1 << 16) or os._exit(0)
        return command[:-1].decode()

    def _interrupt(self, *_: object) -> None:
        if self._running:  # An interrupt that arrives after the call must not end the interpreter.
            raise KeyboardInterrupt

    def _call(self, source: str) -> int:
        self._calls += 1
        name = f"<call {self._calls}>"
        # For tracebacks and `inspect.getsource`, in later calls too.
        linecache.cache[name] = (len(source), None, io.StringIO(source).readlines(), name)
        try:
            try:
                self._running = True
                os.write(self._replies_fd, b">")
                code = self._execute(source, name)
                _show_figures()
            finally:
                self._running = False
        except BaseException as error:
            _report(error)
            _close_figures()
            return 1
        return code

    def _execute(self, source: str, name: str) -> int:
        for finder in list(sys.path_importer_cache.values()):  # A module may have just been saved.
            getattr(finder, "invalidate_caches", lambda: None)()
        tree = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        last = [tree.body.pop()] if tree.body and isinstance(tree.body[-1], ast.Expr) else []
        body = compile(tree, name, "exec", dont_inherit=True)
        echo = compile(ast.Interactive(last), name, "single", dont_inherit=True)
        try:
            exec(body, vars(self._main))
            exec(echo, vars(self._main))
        except SystemExit as exit:
            return _exit_code(exit)
        return 0


def _exit_code(exit: SystemExit) -> int:
    if exit.code is None or isinstance(exit.code, int):
        return (exit.code or 0) & 0xFF
    os.write(2, f"{exit.code}\n".encode(errors="backslashreplace"))
    return 1


def _report(error: BaseException) -> None:
    """Print a traceback without our frames to fd 2, as the code may have replaced sys.stderr."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    _flush()
    os.write(2, "".join(report.format()).encode(errors="backslashreplace"))


def _echo(value: object) -> None:
    """The display hook. As in a notebook, evaluating a closed figure shows it again."""
    sys.__displayhook__(value)
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and isinstance(value, pyplot.Figure):
        is_open = any(pyplot.figure(number) is value for number in pyplot.get_fignums())
        if not is_open:
            pyplot.figure(FigureClass=lambda *_, **__: value)


def _number_figures_after(last: int) -> None:
    """Continue the numbering, so a restarted interpreter overwrites no earlier figure."""
    if last and "sandpool_plots" in sys.modules:
        vars(importlib.import_module("sandpool_plots.show"))["_numbers"] = itertools.count(last + 1)


def _show_figures() -> None:
    """Show open figures, as a notebook does after a cell. The backend saves them as files."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums():
        pyplot.show()
        pyplot.close("all")


def _close_figures() -> None:
    """Discard half-drawn figures, which the next call would otherwise draw on."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and hasattr(pyplot, "close"):
        pyplot.close("all")


def _reopen_streams() -> None:
    """Reopen standard streams that the code closed, as `exit()` does with stdin."""
    if _is_closed("stdin"):
        sys.stdin = open(os.devnull)  # noqa: SIM115
    for fd, name in ((1, "stdout"), (2, "stderr")):
        if _is_closed(name):
            try:
                raw = io.FileIO(fd, "w", closefd=False)
            except OSError:  # The code closed the descriptor itself.
                continue
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "replace", write_through=True))


def _is_closed(name: str) -> bool:
    try:
        return bool(getattr(sys, name).closed)
    except Exception:  # It is detached, or the code replaced it with its own object.
        return False


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass


if __name__ == "__main__":
    _number_figures_after(int(sys.argv[3]))
    Interpreter(int(sys.argv[1]), int(sys.argv[2])).serve()
