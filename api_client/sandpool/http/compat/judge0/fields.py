"""A submission's fields and languages, with Judge0's ranges and error messages."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from sandpool import AsyncClient, RuntimeInfo
from sandpool.http.compat.judge0.protocol import BadSubmission, refuse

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
    cpu_time_limit: float = Field(default=5.0, ge=0, le=15.0)
    cpu_extra_time: float = Field(default=1.0, ge=0, le=5.0)
    wall_time_limit: float = Field(default=10.0, ge=1, le=20.0)
    memory_limit: int = Field(default=128_000, ge=8192, le=512_000)
    stack_limit: int = Field(default=64_000, ge=0, le=128_000)
    max_processes_and_or_threads: int = Field(default=60, ge=1, le=120)
    max_file_size: int = Field(default=1024, ge=0, le=4096)
    number_of_runs: int = Field(default=1, ge=1, le=20)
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
            problems = {str(it["loc"][0]): [_message(it)] for it in error.errors()}
            raise BadSubmission(problems) from None


class SubmissionMetadata(Options):
    """The part of a submission that is kept in its job's metadata."""

    language_name: str


METADATA_KEY = "judge0"


def _message(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    return _MESSAGES.get(problem["type"], "is not a number").format(**problem.get("ctx", {}))


MULTI_FILE = 89

Languages = dict[int, RuntimeInfo]


async def languages_of(caller: AsyncClient) -> Languages:
    runtimes = (await caller.runtimes()).values()
    claims = [(number, runtime) for runtime in runtimes for number in runtime.judge0_ids]
    if len(dict(claims)) < len(claims):
        # A removed runtime stays published, so prefer one that a worker can run.
        live = {name for worker in (await caller.status()).workers for name in worker.runtimes}
        claims.sort(key=lambda claim: claim[1].name in live)
    return dict(sorted(dict(claims).items()))


def name_of(runtime: RuntimeInfo) -> str:
    return f"{runtime.name} ({runtime.description})" if runtime.description else runtime.name
