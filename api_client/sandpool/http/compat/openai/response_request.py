"""The body of POST /responses."""

from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, Tag

from sandpool.http.compat.openai.container import ContainerOptions
from sandpool.http.compat.openai.fields import TEXT_OR_OTHER, Fields, Labels, Name, code_of
from sandpool.http.openapi import body_like
from sandpool.models.fail_fast import FAIL_FAST

_Text = Annotated[str, Tag("<text>")]
_OTHER = Tag("<other>")


class AutoContainer(ContainerOptions):
    type: Literal["auto"]


class InterpreterTool(Fields):
    moot = ("allowed_callers",)

    type: Literal["code_interpreter"]
    container: Annotated[_Text | Annotated[AutoContainer, _OTHER], TEXT_OR_OTHER]


class InterpreterChoice(Fields):
    type: Literal["code_interpreter"]


class InputPart(Fields):
    moot = ("annotations", "logprobs", "parsed", "detail", "prompt_cache_breakpoint")

    type: Literal["input_text", "output_text", "input_file"]
    text: str | None = None
    file_id: Name | None = None


class InputItem(Fields):
    """A message, or a call from an earlier response's `output`."""

    moot = ("id", "status", "phase", "code", "outputs")

    type: Literal["message", "code_interpreter_call"] = "message"
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: Annotated[_Text | Annotated[list[InputPart], FAIL_FAST, _OTHER], TEXT_OR_OTHER] = ""
    container_id: Name | None = None

    @property
    def is_ours(self) -> bool:
        return self.type != "message" or self.role == "assistant"


class PlainFormat(Fields):
    type: Literal["text"]


class TextOptions(Fields):
    moot = ("verbosity",)

    format: PlainFormat | None = None


class ResponseRequest(Fields):
    """The input is the code. Fields that only steer a language model are taken, and do nothing."""

    model_config = body_like(
        {"input": "6 * 7", "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}
    )
    moot = (
        *("include", "instructions", "max_output_tokens", "parallel_tool_calls", "reasoning"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "service_tier"),
        *("safety_identifier", "store", "stream_options", "temperature", "top_logprobs", "top_p"),
        *("truncation", "user"),
    )

    model: Name = "sandpool"
    input: Annotated[_Text | Annotated[list[InputItem], FAIL_FAST, _OTHER], TEXT_OR_OTHER]
    tools: list[InterpreterTool] = Field(min_length=1, max_length=1, fail_fast=True)
    stream: StrictBool = False
    previous_response_id: Name | None = None
    metadata: Labels = Field(default_factory=dict)
    # These are taken only with the values that describe what happens anyway.
    tool_choice: Annotated[
        Annotated[Literal["auto", "required"], Tag("<text>")]
        | Annotated[InterpreterChoice, _OTHER],
        TEXT_OR_OTHER,
    ] = "auto"
    background: Literal[False] = False
    max_tool_calls: int = Field(default=1, ge=1)
    text: TextOptions | None = None

    _texts: list[str]
    _file_ids: list[str]
    _earlier_container_id: str | None

    def model_post_init(self, _context: Any, /) -> None:
        """Goes through the input as part of validating it, which is off the loop if it is long."""
        items = (
            [InputItem.model_construct(content=self.input)]
            if isinstance(self.input, str)
            else self.input
        )
        # What comes before an answer of ours has run already.
        new = list(takewhile(lambda item: not item.is_ours, reversed(items)))[::-1]
        texts, file_ids = [], []
        for content in (item.content for item in new if item.role == "user"):
            if isinstance(content, str):
                texts.append(content)
            else:
                texts += [part.text for part in content if part.text is not None]
                file_ids += [part.file_id for part in content if part.file_id is not None]
        self._texts, self._file_ids = texts, file_ids
        containers = (item.container_id for item in reversed(items) if item.container_id)
        self._earlier_container_id = next(containers, None)

    @property
    def code(self) -> str:
        return code_of(self._texts, "input")

    @property
    def file_ids(self) -> list[str]:
        return self._file_ids

    @property
    def earlier_container_id(self) -> str | None:
        """Where the last call of the history ran."""
        return self._earlier_container_id
