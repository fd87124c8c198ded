"""Helpers that compare names loosely, show untrusted text safely and clean up pasted code."""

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


_ODD = "\u00a0\u2007\u202f\u3000\u200b\ufeff"
_PLAIN = str.maketrans(_ODD[:4], "    ", _ODD[4:])
_QUOTED = r"""\"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
_BLOCK = r"""\"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)"""
_LIKE_PYTHON = rf"#[^\n]*|{_BLOCK}|'''(?:\\.|[^\\])*?(?:'''|\Z)|{_QUOTED}"
_LIKE_C = rf"""//[^\n]*|/\*.*?(?:\*/|\Z)|R"[^\s(]{{0,16}}\(.*|{_BLOCK}|{_QUOTED}"""
"""Everything after a C++ raw string is left alone."""
_NOT_CODE = {
    (".py", ".toml"): _LIKE_PYTHON,
    (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".java"): _LIKE_C,
}


def with_plain_spaces(text: str, path: str) -> str:
    """Replace the no-break and zero-width spaces of pasted code, outside strings and comments."""
    not_code = next((regex for endings, regex in _NOT_CODE.items() if path.endswith(endings)), "")
    if not not_code or not any(char in text for char in _ODD):
        return text
    found = re.compile(f"{not_code}|([{_ODD}]+)", re.DOTALL)
    return found.sub(lambda part: part[1].translate(_PLAIN) if part[1] else part[0], text)
