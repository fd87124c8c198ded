"""One row of the doctor's table."""

from dataclasses import dataclass
from typing import Literal

from sandpool.errors import SandpoolError

Verdict = Literal["ok", "note", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str
    fix: str = ""


def from_message(check: str, verdict: Verdict, message: str | SandpoolError) -> Finding:
    """Our messages are a cause, a semicolon, and a remedy."""
    cause, _, remedy = str(message).partition("; ")
    return Finding(check, verdict, cause.rstrip(".") + ".", remedy[:1].upper() + remedy[1:])
