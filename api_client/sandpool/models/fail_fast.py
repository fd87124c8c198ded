"""Makes pydantic refuse a huge value quickly.

Left alone, it builds an error for each of half a million wrong items, in one call that holds the
GIL. Every list in a request needs `FAIL_FAST`, every dict `IN_SLICES`, and every model that looks
at unknown fields `with_few_unknown`.
"""

from collections.abc import Collection
from itertools import islice
from typing import Any

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

_SLICE_ENTRIES = 50
_MOST_UNKNOWN = 20

FAIL_FAST = Field(fail_fast=True)
"""Stops validating a list at its first wrong item."""


def _in_slices(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(given, dict) or len(given) <= _SLICE_ENTRIES:
        return validate(given)
    valid: dict[Any, Any] = {}
    entries = iter(given.items())
    while some := dict(islice(entries, _SLICE_ENTRIES)):
        valid |= validate(some)
    return valid


IN_SLICES = WrapValidator(_in_slices)
"""Validates a dict a few entries at a time, and stops at the first slice with an error."""


def with_few_unknown(given: Any, known: Collection[str]) -> Any:
    """A model's input, with only the first few of the fields that the model does not have."""
    if not isinstance(given, dict) or len(given) <= len(known) + _MOST_UNKNOWN:
        return given
    unknown = islice((name for name in given if name not in known), _MOST_UNKNOWN)
    return {name: given[name] for name in (*known, *unknown) if name in given}
