"""An alias of names in `sandpool.evals`, for programs that import them from here."""

from sandpool.evals import EvalIncomplete, InvalidEval

__all__ = ["EvalIncomplete", "InvalidEval"]
