"""Turns a Jupyter notebook into a script."""

import json
import re

from sandpool.grading.archives import Unreadable
from sandpool.text import decode_text, tidy_text

_MAGIC = re.compile(r"([ \t]*)(?:[%!?]|(?:pip|conda) install |[\w.]+\?\??\s*$|\w+ *= *[%!])")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%writefile", "%%file", "%%prun")
_TOKEN = re.compile(r"""\\.|\"\"\"|'''|["'#()\[\]{}]""")


def script_of(notebook: bytes) -> str:
    """The code cells in order, without IPython's own commands."""
    try:
        document = json.loads(decode_text(notebook))
        language = document.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        cells = [
            "".join(cell["source"]) for cell in document["cells"] if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable("is not a readable Jupyter notebook") from None
    if not str(language).lower().startswith("python"):
        raise Unreadable("is a notebook in a language other than Python")
    script = "\n\n".join(map(_plain_python, cells)) + "\n"
    # `display` is a built-in in notebooks.
    shows = re.search(r"(?<![\w.])display\(", script) and "__future__" not in script
    return f"display = print\n{script}" if shows else script


def _plain_python(cell: str) -> str:
    cell = tidy_text(cell).encode(errors="replace").decode()
    first = cell.lstrip().partition("\n")[0]
    if first.startswith("%%") and not first.startswith(_PYTHON_CELL_MAGICS):
        return ""
    lines, scanner = [], _LineScanner()
    for line in cell.split("\n"):
        if scanner.starts_a_statement and line.lstrip().startswith("%time "):
            line = line.replace("%time ", "", 1)
        if scanner.starts_a_statement and (magic := _MAGIC.match(line)):
            lines.append(f"{magic[1]}pass  # {line.strip()}")
        else:
            scanner.advance(line)
            lines.append(line)
    return "\n".join(lines)


class _LineScanner:
    """Tracks open strings and brackets, inside which a leading `%` is not a magic."""

    _quote = ""
    _depth = 0
    _continued = False

    @property
    def starts_a_statement(self) -> bool:
        return not (self._quote or self._depth > 0 or self._continued)

    def advance(self, line: str) -> None:
        for token in _TOKEN.findall(line):
            if self._quote:
                self._quote = "" if token.startswith(self._quote) else self._quote
            elif token == "#":
                break
            elif token[0] in "'\"":
                self._quote = token
            else:
                self._depth += (token in "([{") - (token in ")]}")
        self._continued = line.endswith("\\")
        if len(self._quote) == 1 and not self._continued:
            self._quote = ""
