"""Fits matplotlib to a sandbox. Installed in the python-data image as `sandpool_plots`.

Every interpreter imports this file as it starts, so it loads nothing until matplotlib is imported.
"""

import sys

TYPE_CHECKING = False  # Importing `typing` would slow the start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_WATCHED = ("matplotlib.font_manager", "matplotlib.backends.backend_agg")


class _Finder:
    """Lets the usual machinery find a watched module, and has it adjusted as it loads."""

    def find_spec(
        self, fullname: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if fullname not in _WATCHED:
            return None
        from .adjust import adjusted_spec

        return adjusted_spec(fullname, path)


def install() -> None:
    """Called by sandpool_plots.pth."""
    sys.meta_path.insert(0, _Finder())
