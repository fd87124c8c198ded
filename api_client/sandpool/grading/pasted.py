"""Code that went through a web page or a word processor, and got its invisible characters."""

import re

_ODD = "\u00a0\u2007\u202f\u3000\u200b\ufeff"
_PLAIN = str.maketrans(_ODD[:4], "    ", _ODD[4:])
_QUOTED = r"""\"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
_BLOCK = r"""\"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)"""
_LIKE_PYTHON = rf"#[^\n]*|{_BLOCK}|'''(?:\\.|[^\\])*?(?:'''|\Z)|{_QUOTED}"
_LIKE_C = rf"""//[^\n]*|/\*.*?(?:\*/|\Z)|R"[^\s(]{{0,16}}\(.*|{_BLOCK}|{_QUOTED}"""
"""All that follows a raw string of C++ is left alone."""
_NOT_CODE = {
    (".py", ".toml"): _LIKE_PYTHON,
    (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".java"): _LIKE_C,
}


def with_plain_spaces(text: str, path: str) -> str:
    """Only outside strings and comments, where a no-break space can only be a syntax error."""
    not_code = next((regex for endings, regex in _NOT_CODE.items() if path.endswith(endings)), "")
    if not not_code or not any(char in text for char in _ODD):
        return text
    found = re.compile(f"{not_code}|([{_ODD}]+)", re.DOTALL)
    return found.sub(lambda part: part[1].translate(_PLAIN) if part[1] else part[0], text)
