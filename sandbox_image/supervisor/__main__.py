"""The supervisor's entry point: python3 -u __main__.py [MODULE_TO_PRELOAD ...]"""

import marshal
import os
import sys

_HERE = sys.path[0]
sys.path[0] = os.path.dirname(_HERE)


class _Bundle:
    """An import finder that serves modules from the one file that make_bundle.py wrote."""

    def __init__(self) -> None:
        with open(f"{_HERE}/bundle", "rb") as file:
            self._modules = marshal.loads(file.read())

    def find_spec(self, name: str, *_: object) -> object:
        if name not in self._modules:
            return None
        origin, code = self._modules.pop(name)
        spec = sys.modules["_frozen_importlib_external"].spec_from_file_location(name, origin)
        if code is not None:  # Used once; after that the loader behaves as usual.
            spec.loader.get_code = lambda _: vars(spec.loader).pop("get_code") and code
        return spec


sys.meta_path.insert(0, _Bundle())  # type: ignore[arg-type]

from supervisor.script import run_script  # noqa: E402
from supervisor.serve import serve  # noqa: E402

del sys.meta_path[0]

# `serve` returns only in a forked child, so the program runs with an almost empty call stack.
# A preloaded library may have work to do at the interpreter's shutdown.
_PRELOAD = sys.argv[1:]
run_script(*serve(_PRELOAD), may_exit_quickly=not _PRELOAD)
