"""An alias of names in `sandpool.evals`, for programs that import them from here."""

from sandpool.evals import (
    EvalIncomplete,
    EvalProgress,
    EvalResult,
    Evaluation,
    InvalidEval,
    TaskScore,
    evaluate,
)

__all__ = [
    "EvalIncomplete",
    "EvalProgress",
    "EvalResult",
    "Evaluation",
    "InvalidEval",
    "TaskScore",
    "evaluate",
]
