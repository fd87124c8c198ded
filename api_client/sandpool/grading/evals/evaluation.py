"""An alias of `sandpool.evals.evaluation`."""

from sandpool.evals.evaluation import *  # noqa: F403
