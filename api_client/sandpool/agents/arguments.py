"""Validates the arguments of a model's tool call, and gives their JSON schema."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sandpool.errors import explain

Language = Literal["python", "shell"]


class ToolError(Exception):
    """A failed tool call, worded so that the model can correct it."""


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """A flat schema with one type per property, since some providers accept no other."""
        schema = cls.model_json_schema()
        properties = {}
        for name, given in schema["properties"].items():
            merged = given.get("anyOf", [{}])[0] | given
            properties[name] = {
                key: merged[key] for key in ("type", "enum", "description") if key in merged
            }
        return {
            "type": "object",
            "properties": properties,
            "required": schema.get("required", []),
            "additionalProperties": False,
        }

    @classmethod
    def read(cls, given: object) -> Self:
        """Parse a mapping or a JSON string. Raises `ToolError`."""
        try:
            # Models often leave a real line break in a string.
            fields = json.loads(given or "{}", strict=False) if isinstance(given, str) else given
        except (ValueError, RecursionError) as error:
            raise cls._refusal(f"they are not valid JSON ({error}).") from None
        if not isinstance(fields, Mapping):
            raise cls._refusal("they are not a JSON object.")
        try:
            return cls.model_validate({k: v for k, v in fields.items() if v is not None})
        except ValidationError as error:
            raise cls._refusal(explain(error)) from None

    @classmethod
    def _refusal(cls, problem: str) -> ToolError:
        names = [
            name if field.is_required() else f"{name} (optional)"
            for name, field in cls.model_fields.items()
        ]
        return ToolError(
            f"Nothing was done, since the arguments are wrong: {problem} Send a JSON object with "
            f"{', '.join(names)}."
        )


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _canonical_language(value: object) -> object:
    names = {"bash": "shell", "sh": "shell", "py": "python", "python3": "python"}
    return names.get(value.lower(), value.lower()) if isinstance(value, str) else value


Code = Annotated[str, Field(description="The source itself, without Markdown fences.")]
Timeout = Annotated[
    Annotated[float, Field(gt=0), BeforeValidator(_reject_bool)] | None,
    Field(
        description="Seconds after which the call is interrupted. Leave it out unless the work "
        "is slow: the default is usually 30, and the most is usually 300."
    ),
]


class RunCode(Arguments):
    code: Code
    language: Annotated[
        Language,
        BeforeValidator(_canonical_language),
        Field(description='"python" (the default), or "shell" for Bash commands.'),
    ] = "python"
    timeout_s: Timeout = None
