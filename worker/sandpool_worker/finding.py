"""The result of one check by `sandpool doctor`, which shows it as a row of its table."""

from typing import Literal, NamedTuple

Verdict = Literal["ok", "note", "warn", "fail"]


class Finding(NamedTuple):
    check: str
    verdict: Verdict
    detail: str
    fix: str = ""

    @classmethod
    def from_message(cls, check: str, verdict: Verdict, message: str | Exception) -> "Finding":
        """Split one of our messages, which are a cause, a semicolon and a remedy."""
        cause, _, remedy = str(message).partition("; ")
        return cls(check, verdict, cause.rstrip(".") + ".", remedy[:1].upper() + remedy[1:])
