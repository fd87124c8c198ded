"""Compares names loosely, and formats scores and untrusted text for reports."""

import re
import unicodedata

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)


def words(name: str) -> list[str]:
    """The words of a name, without case, accents or punctuation."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


def squashed(name: str) -> str:
    """A name's words run together, for loose comparison."""
    return "".join(words(name))


def natural(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts `2` before `10`, and `É` beside `E`."""
    parts = re.findall(r"[0-9]{1,18}|[^0-9]+", " ".join(words(name)))
    return [(int(part), "") if "0" <= part[0] <= "9" else (10**18, part) for part in parts], name


def visible(text: str) -> str:
    """Escape each character that a terminal or an editor would act on or hide."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def head(text: str, lines: int, chars: int) -> str:
    """The start of a text, escaped, with `[...]` if it was cut."""
    kept = "\n".join(text[:chars].split("\n")[:lines])
    return visible(kept.rstrip() + ("\n[...]" if text[len(kept) :].strip() else ""))


def tail(text: str, lines: int, chars: int) -> str:
    text = text.rstrip()
    kept = "\n".join(text[-chars:].split("\n")[-lines:])
    return visible(kept if kept == text else f"[...]\n{kept}")


def number(value: float) -> str:
    """A score as people write it: no exponent, and no trailing zeros."""
    return f"{value:.4f}".rstrip("0").rstrip(".")
