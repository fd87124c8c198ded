"""Builds a container's configuration from the parts that each guard adds."""

from typing import Any

Options = dict[str, Any]


def merge(*parts: Options) -> Options:
    """Combine options. Dicts are merged and lists joined; otherwise the last value wins."""
    merged: Options = {}
    for part in parts:
        for key, value in part.items():
            if isinstance(value, dict):
                value = merge(merged.get(key, {}), value)
            elif isinstance(value, list):
                value = merged.get(key, []) + value
            merged[key] = value
    return merged
