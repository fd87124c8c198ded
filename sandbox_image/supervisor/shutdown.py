"""Skips the interpreter's shutdown where no program could tell.

In a fork, freeing every object copies every page, which costs more than a short program does.
Like script.py, this imports only modules that are built into the interpreter.
"""

import _weakref
import gc
import os
import sys

_MOST_NEW_BLOCKS = 20_000
"""Looking through more objects than this would take the time that it saves."""
_MRO, _NAMESPACE = vars(type)["__mro__"], vars(type)["__dict__"]


class QuickExit:
    """Create it just before the program starts."""

    def __init__(self) -> None:
        sys.modules.pop("gc", None)  # So that a program which hides objects from it counts below.
        gc.freeze()  # From here on, `gc.get_objects` lists only what the program makes.
        self._streams = sys.stdout, sys.stderr
        self._most_blocks = sys.getallocatedblocks() + _MOST_NEW_BLOCKS

    def take_if_safe(self) -> None:
        """End the process with code 0, unless a shutdown would do more than flush its output."""
        try:
            if self._shutdown_matters():
                return
            for stream in self._streams:
                stream.flush()
        except Exception:  # The shutdown meets the same error, and reports it.
            return
        os._exit(0)

    def _shutdown_matters(self) -> bool:
        # A newly imported module may have threads, exit hooks, or C code that closes something.
        if (
            next(reversed(sys.modules)) != "__main__"
            or {"atexit", "threading"} & sys.modules.keys()
        ):
            return True
        if sys.stdout is not self._streams[0] or sys.stderr is not self._streams[1]:
            return True
        return sys.getallocatedblocks() > self._most_blocks or any(
            map(_acts_when_freed, gc.get_objects())
        )


def _acts_when_freed(thing: object) -> bool:
    """Files and generators have `__del__` too. A class answers for its untracked instances."""
    kind = type(thing)
    if issubclass(kind, _weakref.ref):
        return thing.__callback__ is not None  # type: ignore[attr-defined]
    # Not `hasattr`, which would run a metaclass's `__getattr__`.
    classes = _MRO.__get__(thing if issubclass(kind, type) else kind)
    return any("__del__" in _NAMESPACE.__get__(each) for each in classes)
