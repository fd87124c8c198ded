"""The backend that MPLBACKEND names: Agg's drawing, with a `show` that writes files."""

from matplotlib.backends.backend_agg import FigureCanvasAgg as FigureCanvas

from .show import SavingManager as FigureManager

__all__ = ["FigureCanvas", "FigureManager"]
