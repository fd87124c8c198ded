"""A job, as a producer writes it."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainValidator,
    field_validator,
)

from sandpool.models.base import KIB, MIB, Input, size_text
from sandpool.models.file import File
from sandpool.models.limits import Limits
from sandpool.models.paths import check_tree, clean_path

Priority = Literal["high", "normal", "low"]

MAX_CODE_BYTES = 16 * MIB
MAX_STDIN_BYTES = 256 * MIB
MAX_FILES = 1000
MAX_WORDS_BYTES = 120 * KIB
"""For `args` and for `env`, each. Linux refuses one string of 128 KiB."""
MAX_METADATA_BYTES = 16 * KIB


def _encoded_size(value: str | bytes) -> int:
    try:
        return len(value if isinstance(value, bytes) or value.isascii() else value.encode())
    except UnicodeEncodeError:
        raise ValueError("holds a lone surrogate, which is not text; pass bytes") from None


def _at_most(most_bytes: int, remedy: str) -> AfterValidator:
    def check(value: str | bytes) -> str | bytes:
        if _encoded_size(value) > most_bytes:
            raise ValueError(f"is over the ceiling of {size_text(most_bytes)}; {remedy}")
        return value

    return AfterValidator(check)


def _text_or_bytes(value: object) -> str | bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise ValueError(f"must be text or bytes, not {type(value).__name__}")
    _encoded_size(value)
    return value


def _file_content(value: object) -> str | bytes | Path | File:
    # Text is always content, never a path, so JSON from elsewhere cannot name a file of this host.
    return value if isinstance(value, Path | File) else _text_or_bytes(value)


def _check_words(words: list[str]) -> None:
    if any("\0" in word for word in words):
        raise ValueError("cannot hold a NUL character; pass such data in `stdin` or `files`")
    # The kernel also charges a pointer and a terminator for each.
    if sum(_encoded_size(word) + 9 for word in words) > MAX_WORDS_BYTES:
        raise ValueError(
            f"is over the ceiling of {size_text(MAX_WORDS_BYTES)}; use `stdin` or `files`"
        )


def _args(args: list[str]) -> list[str]:
    _check_words(args)
    return args


def _clean_files(files: Any) -> Any:
    if not isinstance(files, dict) or not all(isinstance(path, str) for path in files):
        return files  # pydantic says what is wrong with it.
    if len(files) > MAX_FILES:
        raise ValueError(f"{len(files)} files are over the ceiling of {MAX_FILES}; send an archive")
    paths = [clean_path(path) for path in files]
    check_tree(paths)
    return dict(zip(paths, files.values(), strict=True))


Code = Annotated[str, _at_most(MAX_CODE_BYTES, "pass data in `files`")]
Stdin = Annotated[
    str | bytes,
    PlainValidator(_text_or_bytes, json_schema_input_type=str),
    _at_most(MAX_STDIN_BYTES, "pass it in `files`"),
]
Args = Annotated[list[str], AfterValidator(_args)]
FileContent = Annotated[
    str | bytes | Path | File, PlainValidator(_file_content, json_schema_input_type=str)
]
Files = Annotated[dict[str, FileContent], BeforeValidator(_clean_files)]
IdempotencyKey = Annotated[str, Field(min_length=1, max_length=256)]


class Job(Input):
    """A program, with all that it needs to run. docs/library.md explains each field."""

    code: Code
    runtime: Annotated[str, Field(max_length=64)] = "python"
    stdin: Stdin = ""
    args: Args = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    files: Files = Field(default_factory=dict)
    """From a path in the workspace to text, bytes, a local `Path`, or a result's `File`."""
    limits: Limits = Field(default_factory=Limits)
    echo_last: bool = False
    """Print the repr of a final expression, as a Python prompt does."""
    priority: Priority = "normal"
    start_within_s: Annotated[float, Field(gt=0, le=365 * 86400)] | None = None
    """Cancel the job if it has not started by then."""
    idempotency_key: IdempotencyKey | None = None
    webhook_url: Annotated[str, Field(max_length=2048)] | None = None
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    """Your own data, returned with the result. The program never sees it."""

    @field_validator("env")
    @classmethod
    def _settable(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[^=]+", name):
                raise ValueError(f"{name[:40]!r} cannot name a variable; give a name without '='")
        _check_words([f"{name}={value}" for name, value in env.items()])
        return env

    @field_validator("metadata")
    @classmethod
    def _small(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False)
        if _encoded_size(text) > MAX_METADATA_BYTES:
            raise ValueError(
                f"is over the ceiling of {size_text(MAX_METADATA_BYTES)} as JSON; "
                "keep the data yourself and put its id here"
            )
        if _depth(metadata) > 32:
            raise ValueError("is nested more than 32 deep; flatten it")
        return metadata


def _depth(value: JsonValue) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
