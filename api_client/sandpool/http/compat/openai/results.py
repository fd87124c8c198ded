"""Converts a result's status, output and files to OpenAI's terms."""

import re
from typing import Literal

from sandpool import File, Result
from sandpool.http.json_stream import Text

_IMAGE_TYPES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}

RunOutcome = Literal["completed", "limit", "cancelled", "failed"]


def outcome_of(result: Result) -> RunOutcome:
    """A program that crashes has completed: its traceback is its answer."""
    if result.status in ("cancelled", "failed"):
        return result.status
    return "completed" if result.status in ("ok", "error", "compile_error") else "limit"


def status_note(result: Result, logs: Text) -> str:
    """A note to append to `logs`, if the output does not show why the program stopped."""
    has_traceback = result.status == "error" and result.exit_code == 1 and result.stderr_bytes
    more_to_say = result.state_lost or result.limits_hit or result.files_omitted
    return as_note(logs, "" if has_traceback and not more_to_say else result.message)


def as_note(logs: Text, message: str) -> str:
    return f"{line_break(logs)}[sandpool] {message}\n" if message else ""


def line_break(text: Text) -> str:
    """A newline, unless `text` is empty or already ends with one."""
    return "" if text.last_character() in ("", "\n") else "\n"


def produced(result: Result) -> list[File]:
    """The result's files in natural order: figure-9 before figure-10."""
    return sorted(
        result.files.values(), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(9), file.path)
    )


def image_type(file: File) -> str | None:
    kind = _IMAGE_TYPES.get(file.path.rpartition(".")[2].lower()) if "." in file.path else None
    return kind and f"image/{kind}"
