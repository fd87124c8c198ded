"""What the requests share."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, model_validator

from sandpool.formatting import size_text
from sandpool.http.compat.openai.errors import Refused
from sandpool.models.fail_fast import IN_SLICES, with_few_unknown
from sandpool.models.inputs import MAX_CODE_BYTES, MAX_FILES


class Fields(BaseModel):
    """Refuses by name each field that it neither declares nor lists as `moot`. Null is absent."""

    model_config = ConfigDict(extra="forbid")

    moot: ClassVar[tuple[str, ...]] = ()
    """Fields that could not change the result, such as those that steer a language model."""

    @model_validator(mode="before")
    @classmethod
    def _without_the_moot(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        meant = {k: v for k, v in given.items() if v is not None and k not in cls.moot}
        return with_few_unknown(meant, cls.__pydantic_fields__)


Name = Annotated[str, Field(max_length=256)]
FileIds = Annotated[list[Name], Field(max_length=MAX_FILES, fail_fast=True)]
Labels = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16),
    IN_SLICES,
]
"""OpenAI's `metadata`, within its limits."""


def _form_of(value: object) -> str:
    return "<text>" if isinstance(value, str) else "<other>"


TEXT_OR_OTHER = Discriminator(_form_of)
"""For a union tagged `<text>` and `<other>`, so that an error is about the form that was sent."""


def code_of(texts: Iterable[str], param: str) -> str:
    """Checked here, while a mistake can still be a status."""
    code = "\n".join(texts)
    if not code.strip():
        raise Refused(param, "There is no code; end with a user message that holds Python")
    try:
        size_bytes = len(code.encode())
    except UnicodeEncodeError:
        raise Refused(param, "The code holds a lone surrogate; write it as an escape") from None
    if "\0" in code:
        raise Refused(param, "The code holds a NUL character; write it as an escape")
    if size_bytes > MAX_CODE_BYTES:
        raise Refused(param, f"The code is over {size_text(MAX_CODE_BYTES)}; pass data as a file")
    return code
