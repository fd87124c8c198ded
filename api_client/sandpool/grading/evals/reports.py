"""An alias of names in `sandpool.evals`, for programs that import them from here."""

from sandpool.evals import EvalProgress, EvalResult, TaskScore

__all__ = ["EvalProgress", "EvalResult", "TaskScore"]
