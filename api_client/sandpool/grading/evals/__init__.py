"""An alias of `sandpool.evals`."""

from sandpool.evals import *  # noqa: F403
