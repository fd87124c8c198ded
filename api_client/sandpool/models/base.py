"""The base classes of all models."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from sandpool.errors import InvalidJob, explain
from sandpool.models.fail_fast import with_few_unknown


class Frozen(BaseModel):
    """An immutable value. Its validator is built on first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(Frozen):
    """A model that users construct. An invalid one raises `InvalidJob`."""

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
