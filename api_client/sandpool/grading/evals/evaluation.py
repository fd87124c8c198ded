"""An alias of names in `sandpool.evals`, for programs that import them from here."""

from sandpool.evals import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
