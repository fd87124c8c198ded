"""A short diff of expected and actual output, from the first difference on."""

import difflib
import unicodedata
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, takewhile, zip_longest

from sandpool import Compare
from sandpool.compare import difference
from sandpool.grading.strings import visible

_CONTEXT_LINES = 2
_WINDOW_LINES = 60
_SHOWN_LINES = 24
_LINE_CHARS = 120
_NORMALIZED_CHARS = 500
"""Normalizing a run of combining marks takes time that is quadratic in its length."""


def diff(expected: str, output: str, how: Compare) -> str:
    """Empty if no line differs, which can happen when both texts were truncated."""
    strict = how.mode == "exact" or how.exact_spacing
    lines = zip_longest(_lines(expected, strict), _lines(output, strict))
    context: deque[str] = deque(maxlen=_CONTEXT_LINES)
    alike = 0
    for pair in lines:
        if _differ(*pair, how):
            break
        context.append(pair[1])
        alike += 1
    else:
        return ""
    window = list(islice(chain([pair], lines), _WINDOW_LINES))
    wanted, got = ([pair[side] for pair in window if pair[side] is not None] for side in (0, 1))
    start = alike - len(context)
    pairs = zip("".join(wanted[:1]), "".join(got[:1]), strict=False)
    column = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    skip = column - 40 if column > _LINE_CHARS - 20 and wanted and got else 0
    rows = _escape_lookalikes([*(("  ", line) for line in context), *_rows(wanted, got, how)], skip)
    shown = [mark + _shown(line, skip) for mark, line in rows[:_SHOWN_LINES]]
    before = [f"@ from line {start + 1}"] if start else []
    return "\n".join(before + shown + ["@ and more"] * (len(rows) > _SHOWN_LINES))


def _lines(text: str, strict: bool) -> Iterator[str]:
    """Split lazily, since few lines are needed after the first difference."""
    text, start = text if strict else text.rstrip(), 0
    while (end := text.find("\n", start)) >= 0:
        yield text[start:end] + "\\n" if strict else text[start:end].rstrip()
        start = end + 1
    if strict or text:
        yield text[start:]


def _differ(wanted: str | None, got: str | None, how: Compare) -> bool:
    if wanted is None or got is None or wanted == got:
        return wanted != got
    ours, theirs = (line.replace("\\n", "\n").encode() for line in (got, wanted))
    return difference(ours, theirs, how) is not None


def _rows(wanted: list[str], got: list[str], how: Compare) -> Iterator[tuple[str, str]]:
    # A line that is right within the tolerance is not shown as a mistake.
    paired = zip(wanted, got, strict=False)
    wanted = [w if _differ(w, g, how) else g for w, g in paired] + wanted[len(got) :]
    for kind, a, b, c, d in difflib.SequenceMatcher(None, wanted, got, False).get_opcodes():
        if kind == "equal":
            yield from (("  ", line) for line in got[c:d])
            continue
        # Cap each side, so that both stay in view.
        for mark, lines in (("- ", wanted[a:b]), ("+ ", got[c:d])):
            yield from ((mark, line) for line in lines[:8])
            yield from [("@ ", "and more")] * (len(lines) > 8)


def _escape_lookalikes(rows: list[tuple[str, str]], skip: int) -> list[tuple[str, str]]:
    """Escape the non-ASCII characters of lines that differ but look the same."""
    rows = [(mark, line[: skip + _NORMALIZED_CHARS]) for mark, line in rows]
    looks = [
        (mark, unicodedata.normalize("NFKC", line[-_NORMALIZED_CHARS:])) for mark, line in rows
    ]
    alike = {line for mark, line in looks if mark == "- " and ("+ ", line) in looks}
    return [
        (mark, line.encode("ascii", "backslashreplace").decode() if look in alike else line)
        for (mark, line), (_, look) in zip(rows, looks, strict=True)
    ]


def _shown(line: str, skip: int) -> str:
    skip = skip if len(line) > max(skip, _LINE_CHARS) else 0
    rest = "..." if len(line) > skip + _LINE_CHARS else ""
    return "..." * bool(skip) + visible(line[skip : skip + _LINE_CHARS]) + rest
