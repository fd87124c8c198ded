"""An alias of `sandpool.evals.reports`."""

from sandpool.evals.reports import *  # noqa: F403
