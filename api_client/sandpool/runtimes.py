"""Loads profiles/runtimes.toml and the operator's own runtimes file."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sandpool.assets import asset
from sandpool.errors import ConfigError, explain
from sandpool.models.runtime import Runtime
from sandpool.text import decode_text

_Table = dict[str, Any]
_ADDED_LISTS = ("apt", "pip", "preload")


def load_runtimes(extra_file: Path | None = None) -> dict[str, Runtime]:
    """The built-in runtimes, then those of `extra_file`.

    A table there with a built-in name changes that runtime, and those that extend it.
    """
    origin = asset("profiles", "runtimes.toml")
    tables = _read(origin)
    if extra_file is not None:
        origin = extra_file
        for name, table in _read(extra_file).items():
            tables[name] = _merge(tables.get(name, {}), table)
    return {name: _validate(name, _flatten(name, tables, origin), origin) for name in tables}


def _read(path: Path) -> dict[str, _Table]:
    try:
        tables = tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise ConfigError(
            f"Cannot read the runtimes file {path} ({error.strerror}); check SANDPOOL_RUNTIMES."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ConfigError(f"{path}: put `{name}` under a runtime's name, such as [my-python].")
    return tables


def _flatten(
    name: str, tables: dict[str, _Table], origin: Path, seen: tuple[str, ...] = ()
) -> _Table:
    table = dict(tables[name])
    parent = table.pop("extends", None)
    if parent is None:
        return table
    if parent in (*seen, name):
        raise ConfigError(f"{origin}: [{name}] extends itself; remove one `extends` of the loop.")
    if not isinstance(parent, str) or parent not in tables:
        raise ConfigError(
            f"{origin}: [{name}] extends {parent!r}, which is not a runtime; "
            f"choose from {', '.join(tables)}."
        )
    inherited = _flatten(parent, tables, origin, (*seen, name))
    return _merge({**inherited, "description": f"Extends {parent}"}, table)


def _merge(base: _Table, changes: _Table) -> _Table:
    merged = dict(base)
    if "image" in changes or "dockerfile" in changes:
        merged.pop("image", None)
        merged.pop("dockerfile", None)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = {**old, **value}
        elif key in _ADDED_LISTS and isinstance(old, list) and isinstance(value, list):
            value = old + value
        merged[key] = value
    return merged


def _validate(name: str, table: _Table, origin: Path) -> Runtime:
    try:
        return Runtime.model_validate({**table, "name": name})
    except ValidationError as error:
        raise ConfigError(f"{origin}: in [{name}], {explain(error)}") from None
