"""The kinds of input that jobs, cases and checkers share, with their ceilings."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, JsonValue, PlainValidator

from sandpool.models.base import KIB, MIB, size_text
from sandpool.models.file import File
from sandpool.models.paths import check_tree, clean_path

MAX_CODE_BYTES = 16 * MIB
MAX_STDIN_BYTES = 256 * MIB
MAX_FILES = 1000
MAX_METADATA_BYTES = 16 * KIB
MAX_WORDS_BYTES = 120 * KIB
"""For `args` and for `env`, each. Linux refuses one string of 128 KiB."""


def encoded_size(value: str | bytes) -> int:
    try:
        return len(value if isinstance(value, bytes) or value.isascii() else value.encode())
    except UnicodeEncodeError:
        raise ValueError("holds a lone surrogate, which is not text; pass bytes") from None


def at_most(most_bytes: int, remedy: str) -> AfterValidator:
    def check(value: object) -> object:
        if isinstance(value, str | bytes) and encoded_size(value) > most_bytes:
            raise ValueError(f"is over the ceiling of {size_text(most_bytes)}; {remedy}")
        return value

    return AfterValidator(check)


def _text_or_bytes(value: object) -> str | bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise ValueError(f"must be text or bytes, not {type(value).__name__}")
    encoded_size(value)
    return value


def _file_content(value: object) -> str | bytes | Path | File:
    # Text is always content, never a path, so JSON from elsewhere cannot name a file of this host.
    return value if isinstance(value, Path | File) else _text_or_bytes(value)


def check_words(words: list[str]) -> None:
    if any("\0" in word for word in words):
        raise ValueError("cannot hold a NUL character; pass such data in `stdin` or `files`")
    # The kernel also charges a pointer and a terminator for each.
    if sum(encoded_size(word) + 9 for word in words) > MAX_WORDS_BYTES:
        raise ValueError(
            f"is over the ceiling of {size_text(MAX_WORDS_BYTES)}; use `stdin` or `files`"
        )


def _args(args: list[str]) -> list[str]:
    check_words(args)
    return args


def clean_files(files: Any) -> Any:
    if not isinstance(files, dict) or not all(isinstance(path, str) for path in files):
        return files  # pydantic says what is wrong with it.
    if len(files) > MAX_FILES:
        raise ValueError(f"{len(files)} files are over the ceiling of {MAX_FILES}; send an archive")
    paths = [clean_path(path) for path in files]
    check_tree(paths)
    return dict(zip(paths, files.values(), strict=True))


def _small(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    text = json.dumps(metadata, ensure_ascii=False, allow_nan=False)
    if encoded_size(text) > MAX_METADATA_BYTES:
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


Code = Annotated[str, at_most(MAX_CODE_BYTES, "pass data in `files`")]
Stdin = Annotated[
    str | bytes,
    PlainValidator(_text_or_bytes, json_schema_input_type=str),
    at_most(MAX_STDIN_BYTES, "pass it in `files`"),
]
Args = Annotated[list[str], AfterValidator(_args)]
FileContent = Annotated[
    str | bytes | Path | File, PlainValidator(_file_content, json_schema_input_type=str)
]
Files = Annotated[dict[str, FileContent], BeforeValidator(clean_files)]
Metadata = Annotated[dict[str, JsonValue], AfterValidator(_small)]
