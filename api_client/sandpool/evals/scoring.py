"""The unbiased estimate of pass@k (Chen et al., 2021)."""

from collections.abc import Collection
from fractions import Fraction
from math import comb

from sandpool.evals.reports import TaskScore


def pass_at_k(tasks: Collection[TaskScore], k: int) -> float:
    """The chance that one of k samples passes, averaged over tasks that all have k or more."""
    # Exact until the last step, so the figure does not depend on the order of the tasks.
    misses = (Fraction(comb(t.samples - t.passed, k), comb(t.samples, k)) for t in tasks)
    return float(1 - sum(misses) / len(tasks))
