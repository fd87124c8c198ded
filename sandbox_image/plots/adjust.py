"""What changes in matplotlib's modules as they load."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from . import fonts


class _FontManagerLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        fonts.seed_cache()
        super().exec_module(module)
        fonts.add_cjk(module)


class _AggLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        from .show import SavingManager

        # Code written for servers selects Agg itself, and often calls `plt.show()` all the same.
        module.FigureCanvasAgg.manager_class = SavingManager


def adjusted_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """The module's usual spec, with a loader that also adjusts it."""
    spec = PathFinder.find_spec(name, path)
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        loader = _FontManagerLoader if name == "matplotlib.font_manager" else _AggLoader
        spec.loader = loader(name, spec.loader.path)
    return spec
