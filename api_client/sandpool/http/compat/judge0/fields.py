"""A submission's fields, with Judge0's ranges and error messages."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from sandpool.http.compat.judge0.protocol import BadSubmission, refuse

RANGES: dict[str, tuple[float, float, float]] = {
    "cpu_time_limit": (5.0, 0, 15.0),
    "cpu_extra_time": (1.0, 0, 5.0),
    "wall_time_limit": (10.0, 1, 20.0),
    "memory_limit": (128_000, 8192, 512_000),
    "stack_limit": (64_000, 0, 128_000),
    "max_processes_and_or_threads": (60, 1, 120),
    "max_file_size": (1024, 0, 4096),
    "number_of_runs": (1, 1, 20),
}
"""The default, the least and the most."""
PER_PROCESS = (
    "enable_per_process_and_thread_time_limit",
    "enable_per_process_and_thread_memory_limit",
)

_MESSAGES = {
    "missing": "can't be blank",
    "less_than_equal": "must be less than or equal to {le:.10g}",
    "greater_than_equal": "must be greater than or equal to {ge:.10g}",
    "string_too_long": "is too long (maximum is {max_length} characters)",
    "string_type": "must be text",
    "string_unicode": "is not valid text",
    "int_from_float": "must be an integer",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}


def _ranged(name: str) -> Any:
    default, least, most = RANGES[name]
    return Field(default=default, ge=least, le=most)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


# With a maximum length, pydantic also refuses lone surrogates.
_Text = Annotated[str, Field(max_length=2**31)]
_Words = Annotated[str, Field(max_length=512), AfterValidator(_without_nul)]


class Options(BaseModel):
    """A submission's options without its content, small enough for job metadata."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    language_id: Annotated[int, Field(ge=0, le=2**31)]
    compiler_options: _Words | None = None
    command_line_arguments: _Words | None = None
    cpu_time_limit: float = _ranged("cpu_time_limit")
    cpu_extra_time: float = _ranged("cpu_extra_time")
    wall_time_limit: float = _ranged("wall_time_limit")
    memory_limit: int = _ranged("memory_limit")
    stack_limit: int = _ranged("stack_limit")
    max_processes_and_or_threads: int = _ranged("max_processes_and_or_threads")
    max_file_size: int = _ranged("max_file_size")
    number_of_runs: int = _ranged("number_of_runs")
    enable_network: bool = False
    enable_per_process_and_thread_time_limit: bool = False
    enable_per_process_and_thread_memory_limit: bool = False
    redirect_stderr_to_stdout: bool = False


class SubmissionBody(Options):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"language_id": 71, "source_code": "print(6 * 7)"}]}
    )

    source_code: _Text | None = None
    stdin: _Text | None = None
    expected_output: _Text | None = None
    additional_files: _Text | None = None
    callback_url: Annotated[str, Field(max_length=2048)] | None = None

    @classmethod
    def parse(cls, given: object) -> Self:
        """Null means the default, and so does an empty text, except as the expected output."""
        if not isinstance(given, dict):
            raise refuse("submission", "must be an object")
        present = {
            name: value
            for name, value in given.items()
            if name in cls.model_fields
            and value is not None
            and (value != "" or name == "expected_output")
        }
        try:
            return cls.model_validate(present)
        except ValidationError as error:
            problems = error.errors(include_input=False)
            raise BadSubmission(
                {str(each["loc"][0]): [_message(each)] for each in problems}
            ) from None


class SubmissionMetadata(Options):
    """The part of a submission that is kept in its job's metadata."""

    language_name: str


METADATA_KEY = "judge0"


def _message(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    return _MESSAGES.get(problem["type"], "is not a number").format(**problem.get("ctx", {}))
