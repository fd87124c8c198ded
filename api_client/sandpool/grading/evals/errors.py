"""An alias of `sandpool.evals.errors`."""

from sandpool.evals.errors import *  # noqa: F403
