"""Packs the bytecode of all the supervisor's imports into one file, when an image is built.

Finding and opening some forty files would otherwise take most of the supervisor's start-up time.
"""

import marshal
import os
import sys


def main() -> None:
    here = sys.path[0]
    sys.path[0] = os.path.dirname(here)
    at_start = set(sys.modules)
    __import__("supervisor.script")
    __import__("supervisor.serve")
    modules = {}
    for name in sorted(sys.modules.keys() - at_start):
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec and spec.name == name and spec.origin.endswith((".py", ".so")):
            modules[name] = spec.origin, spec.loader.get_code(name)
    with open(f"{here}/bundle", "wb") as file:
        marshal.dump(modules, file)
    os.chmod(f"{here}/bundle", 0o644)


if __name__ == "__main__":
    main()
