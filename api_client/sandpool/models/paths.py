"""The one rule for paths in a workspace, going in and coming out."""

import re
from collections.abc import Iterable

MAX_DEPTH = 32
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def clean_path(path: str) -> str:
    """Return `path` without `./` and doubled slashes, or raise ValueError saying what is wrong."""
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
        return f"is over {MAX_PATH_BYTES} bytes, or has a name over {MAX_NAME_BYTES}; shorten it"
    return None


def folders_of(path: str) -> list[str]:
    """Each folder that a clean path lies in: `a` and `a/b` for `a/b/c`."""
    return [path[:at] for at, char in enumerate(path) if char == "/"]


def check_tree(paths: Iterable[str]) -> None:
    """Raise ValueError unless all these clean paths can be files at once."""
    files: set[str] = set()
    folders: set[str] = set()
    for path in paths:
        if path in files:
            raise ValueError(f"two files have the path {path!r}; rename one")
        files.add(path)
        folders.update(folders_of(path))
    if both := files & folders:
        raise ValueError(f"{min(both)!r} is both a file and a folder; rename one")
