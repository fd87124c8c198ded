"""Validates paths: those in a sandbox's workspace, and those on the caller's machine."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, pairwise
from pathlib import Path

MAX_DEPTH = 32
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLAIN_NAME = rf"(?!\.\.?(?:/|\Z))[ -.0-9;-\[\]-~]{{1,{MAX_NAME_BYTES}}}(?=/|\Z)"
_PLAIN_PATH = re.compile(rf"(?:{_PLAIN_NAME}/){{0,{MAX_DEPTH - 1}}}{_PLAIN_NAME}")
"""A fast path for what is clean already: printable ASCII without a colon or a backslash."""
_TOO_LONG = f"is over {MAX_PATH_BYTES} bytes, or has a name over {MAX_NAME_BYTES}; shorten it"


def clean_path(path: str) -> str:
    """Return `path` without `./` and doubled slashes, or raise ValueError saying what is wrong."""
    if len(path) > MAX_PATH_BYTES:
        raise ValueError(f"the path {path[:80]!r} {_TOO_LONG}")
    if _PLAIN_PATH.fullmatch(path):
        return path
    parts = [part for part in path.split("/") if part not in ("", ".")]
    problem = _problem(path, parts)
    if problem:
        raise ValueError(f"the path {path[:80]!r} {problem}")
    return "/".join(parts)


def _problem(path: str, parts: list[str]) -> str | None:
    if path.startswith("/") or re.match(r"[A-Za-z]:[/\\]", path):
        return "is absolute; give one relative to the workspace, such as 'data/in.csv'"
    if ".." in parts:
        return "holds '..'; give one that stays inside the workspace"
    if not parts or path.endswith("/"):
        return "names no file; end it with a file name"
    if "\\" in path:
        return "holds a backslash; separate folders with '/'"
    if _UNPRINTABLE.search(path):
        return "holds a control character or is not UTF-8; rename the file"
    if len(parts) > MAX_DEPTH:
        return f"is more than {MAX_DEPTH} levels deep; use fewer folders"
    if len(path.encode()) > MAX_PATH_BYTES or any(len(p.encode()) > MAX_NAME_BYTES for p in parts):
        return _TOO_LONG
    return None


def folders_of(path: str) -> list[str]:
    """Each folder that a clean path lies in: `a` and `a/b` for `a/b/c`."""
    return list(accumulate(path.split("/")[:-1], "{}/{}".format))


class PathSet:
    """A set of clean file paths. Raises ValueError if one repeats, or is another's folder."""

    def __init__(self, paths: Iterable[str]) -> None:
        # With a slash at its end, a path sorts directly before all those that lie under it.
        self._sorted = sorted(f"{path}/" for path in paths)
        for first, second in pairwise(self._sorted):
            if first == second:
                raise ValueError(f"two files have the path {first[:-1]!r}; rename one")
            _check_not_under(first, second)

    def check_fits(self, path: str) -> None:
        """Raise ValueError unless a file at `path` could join these, or replace one of them."""
        key = f"{path}/"
        at = bisect_left(self._sorted, key)
        if at > 0:
            _check_not_under(self._sorted[at - 1], key)
        if at < len(self._sorted) and self._sorted[at] != key:
            _check_not_under(key, self._sorted[at])


def check_tree(paths: Iterable[str]) -> None:
    """Raise ValueError unless all these clean paths can be files at once."""
    PathSet(paths)


def _check_not_under(upper: str, lower: str) -> None:
    if lower.startswith(upper):
        raise ValueError(f"{upper[:-1]!r} is both a file and a folder; rename one")


def local_path(given: str | os.PathLike[str], error: type[Exception] = ValueError) -> Path:
    """Return `given` as a `Path`, or raise `error` if no file can have that name.

    Surrogate escapes, which stand for the bytes of a name that is not UTF-8, are allowed.
    """
    path = Path(given)
    try:
        possible = b"\0" not in os.fsencode(path)
    except UnicodeEncodeError:
        possible = False
    if not possible:
        raise error(
            f"{str(path)[:200]!r} holds a NUL or a lone surrogate, which no file's name can; "
            "check the path"
        )
    return path
