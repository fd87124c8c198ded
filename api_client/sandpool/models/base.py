"""What the models share."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sandpool.errors import InvalidJob, explain
from sandpool.models.fail_fast import with_few_unknown

KIB = 1024
MIB = 1024 * KIB


class Frozen(BaseModel):
    """An immutable value. Its validator is built on first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(Frozen):
    """A value that a user writes. Constructing a bad one raises `InvalidJob`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_unknown_fields(cls, given: Any) -> Any:
        return with_few_unknown(given, cls.__pydantic_fields__)

    if not TYPE_CHECKING:  # Type checkers keep the signature that they derive from the fields.

        def __init__(self, /, **fields: Any) -> None:
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InvalidJob(f"Invalid {type(self).__name__}: {explain(error)}") from None

        # Nested values then skip this wrapper, so their errors keep the path of the field.
        __init__.__pydantic_base_init__ = True


def size_text(size_bytes: int) -> str:
    """A size as people write it."""
    for unit, name in ((1024 * MIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size_bytes >= unit:
            return f"{size_bytes / unit:.1f}".removesuffix(".0") + f" {name}"
    return counted(size_bytes, "byte")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
