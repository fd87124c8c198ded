"""Finds the files that ship with sandpool: profiles/ and sandbox_image/."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def asset(*parts: str) -> Path:
    """The path of a shipped file, in an installed wheel or in a checkout."""
    installed = _PACKAGE.parent / "sandpool_worker" / "data"
    root = installed if installed.is_dir() else _PACKAGE.parents[1]
    return root.joinpath(*parts)
