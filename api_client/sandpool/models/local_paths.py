"""Checks a path on the caller's own machine before the operating system sees it."""

import os
from pathlib import Path


def local_path(given: str | os.PathLike[str], error: type[Exception] = ValueError) -> Path:
    """Return `given` as a `Path`, or raise `error` if no file can have that name.

    The surrogates by which Python stands for the bytes of a name that is not UTF-8 are allowed.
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
