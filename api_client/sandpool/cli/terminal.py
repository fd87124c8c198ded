"""Terminal output. Answers go to stdout, and everything else to stderr."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python

if TYPE_CHECKING:
    from rich.status import Status

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, line separators, bidirectional controls and lone surrogates."""


def printable(text: str, keep: str = "") -> str:
    """Escape the characters that a terminal would act on, except `keep`."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def note(text: str) -> None:
    """Print a message of sandpool's own to stderr."""
    print("sandpool:", printable(text, keep="\n"), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """One line of JSON, from plain values or models. It is ASCII, so safe on any terminal."""
    print(json.dumps(to_jsonable_python(value)), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, one line for each row and nothing cut, so that ids can be piped."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip())


def duration(seconds: float) -> str:
    for unit_s, name in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {name}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def drop_output() -> None:
    """Redirect stdout after a broken pipe, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class Activity:
    """A status line: a spinner on a terminal, and elsewhere a line for each change.

    With `keep`, a terminal also keeps each line that has been replaced.
    """

    def __init__(self, *, keep: bool = False) -> None:
        self._keep = keep
        self._gist = ""
        self._spinner: Status | None = None

    def show(self, text: str) -> None:
        gist = re.sub(r"\b\d+ ", "", text)  # A log needs no line for each step of a count-down.
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            self._spin(printable(text))
        elif gist != self._gist:
            note(text)
        self._gist = gist

    def clear(self) -> None:
        self._gist = ""
        if self._spinner:
            self._spinner.stop()
            self._spinner = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def _spin(self, text: str) -> None:
        from rich.console import Console
        from rich.text import Text

        if self._spinner:
            if self._keep:
                self._spinner.console.print(Text.assemble("  ", str(self._spinner.status)))
            self._spinner.update(Text(text))
        else:
            self._spinner = Console(stderr=True).status(Text(text))
            self._spinner.start()
