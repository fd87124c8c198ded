"""Shows where output first goes wrong, briefly however long the output is."""

import difflib
import unicodedata
from collections.abc import Iterator
from itertools import takewhile, zip_longest

from sandpool import Compare
from sandpool.compare import difference
from sandpool.grading.text import visible

_CONTEXT_LINES = 2
_WINDOW_LINES = 60
_SHOWN_LINES = 24
_LINE_CHARS = 120


def diff(expected: str, output: str, how: Compare) -> str:
    """Empty if the two are alike as far as they go, which they can be when both were cut."""
    strict = how.mode == "exact" or how.exact_spacing
    wanted, got = _lines(expected, strict), _lines(output, strict)
    first = next(
        (at for at, pair in enumerate(zip_longest(wanted, got)) if _differ(*pair, how)), -1
    )
    if first < 0:
        return ""
    start = max(0, first - _CONTEXT_LINES)
    pairs = zip("".join(wanted[first : first + 1]), "".join(got[first : first + 1]), strict=False)
    column = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    skip = column - 40 if column > _LINE_CHARS - 20 and first < min(len(wanted), len(got)) else 0
    rows = [("  ", line) for line in got[start:first]]
    rows += _rows(wanted[first:][:_WINDOW_LINES], got[first:][:_WINDOW_LINES], how)
    rows = _told_apart(rows)
    shown = [mark + _shown(line, skip) for mark, line in rows[:_SHOWN_LINES]]
    before = [f"@ from line {start + 1}"] if start else []
    return "\n".join(before + shown + ["@ and more"] * (len(rows) > _SHOWN_LINES))


def _lines(text: str, strict: bool) -> list[str]:
    if strict:
        return [line + "\\n" for line in text.split("\n")[:-1]] + text.split("\n")[-1:]
    return [line.rstrip() for line in text.rstrip().split("\n")] if text.strip() else []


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
        # Both sides stay in view, however long a run of wrong lines is.
        for mark, lines in (("- ", wanted[a:b]), ("+ ", got[c:d])):
            yield from ((mark, line) for line in lines[:8])
            yield from [("@ ", "and more")] * (len(lines) > 8)


def _told_apart(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Spell out the characters of lines that differ and would look the same."""
    looks = [(mark, unicodedata.normalize("NFKC", line)) for mark, line in rows]
    alike = {line for mark, line in looks if mark == "- " and ("+ ", line) in looks}
    return [
        (mark, line.encode("ascii", "backslashreplace").decode() if look in alike else line)
        for (mark, line), (_, look) in zip(rows, looks, strict=True)
    ]


def _shown(line: str, skip: int) -> str:
    skip = skip if len(line) > max(skip, _LINE_CHARS) else 0
    rest = "..." if len(line) > skip + _LINE_CHARS else ""
    return "..." * bool(skip) + visible(line[skip : skip + _LINE_CHARS]) + rest
