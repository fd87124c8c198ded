"""The request bodies of the OpenAI routes."""

from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StrictBool, Tag, model_validator

from sandpool.formatting import size_text
from sandpool.http.compat.openai.protocol import BadParam
from sandpool.http.openapi import body_like
from sandpool.models.fail_fast import FAIL_FAST, IN_SLICES, with_few_unknown
from sandpool.models.inputs import MAX_CODE_BYTES, MAX_FILES


class Params(BaseModel):
    """A request body. Null counts as absent, and an unknown field is refused by name."""

    model_config = ConfigDict(extra="forbid")

    ignored: ClassVar[tuple[str, ...]] = ()
    """Fields that could not change the result, such as those that steer a language model."""

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        meant = {k: v for k, v in given.items() if v is not None and k not in cls.ignored}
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


_TEXT, _OTHER = Tag("<text>"), Tag("<other>")
_BY_FORM = Discriminator(_form_of)
"""Picks a union's branch by tag, so that errors are only about the form that was sent."""
_Text = Annotated[str, _TEXT]
_Item = TypeVar("_Item")
_TextOrList = Annotated[_Text | Annotated[list[_Item], FAIL_FAST, _OTHER], _BY_FORM]


def _joined_code(texts: Iterable[str], param: str) -> str:
    """Join and validate the code, before a stream has sent its status."""
    code = "\n".join(texts)
    if not code.strip():
        raise BadParam(param, "There is no code; end with a user message that holds Python")
    try:
        size_bytes = len(code.encode())
    except UnicodeEncodeError:
        raise BadParam(param, "The code holds a lone surrogate; write it as an escape") from None
    if "\0" in code:
        raise BadParam(param, "The code holds a NUL character; write it as an escape")
    if size_bytes > MAX_CODE_BYTES:
        raise BadParam(param, f"The code is over {size_text(MAX_CODE_BYTES)}; pass data as a file")
    return code


MemoryLimit = Literal["1g", "4g", "16g", "64g"]


class NetworkPolicy(Params):
    type: Literal["disabled"]


class ContainerOptions(Params):
    file_ids: FileIds = Field(default_factory=list)
    memory_limit: MemoryLimit | None = None
    network_policy: NetworkPolicy | None = None


class AutoContainer(ContainerOptions):
    type: Literal["auto"]


class InterpreterTool(Params):
    ignored = ("allowed_callers",)

    type: Literal["code_interpreter"]
    container: Annotated[_Text | Annotated[AutoContainer, _OTHER], _BY_FORM]


class InterpreterChoice(Params):
    type: Literal["code_interpreter"]


_ToolChoice = Annotated[
    Annotated[Literal["auto", "required"], _TEXT] | Annotated[InterpreterChoice, _OTHER], _BY_FORM
]


class InputPart(Params):
    ignored = ("annotations", "logprobs", "parsed", "detail", "prompt_cache_breakpoint")

    type: Literal["input_text", "output_text", "input_file"]
    text: str | None = None
    file_id: Name | None = None


class InputItem(Params):
    """A message, or a call from an earlier response's `output`."""

    ignored = ("id", "status", "phase", "code", "outputs")

    type: Literal["message", "code_interpreter_call"] = "message"
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: _TextOrList[InputPart] = ""
    container_id: Name | None = None

    @property
    def is_output(self) -> bool:
        return self.type != "message" or self.role == "assistant"


class PlainFormat(Params):
    type: Literal["text"]


class TextOptions(Params):
    ignored = ("verbosity",)

    format: PlainFormat | None = None


class ScannedInput(NamedTuple):
    """The texts and files that are new in a response's input, and where its last call ran."""

    texts: list[str]
    file_ids: list[str]
    container_id: str | None


class ResponseRequest(Params):
    """The input is the code. Fields that only steer a language model are taken, and do nothing."""

    model_config = body_like(
        {"input": "6 * 7", "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}
    )
    ignored = (
        *("include", "instructions", "max_output_tokens", "parallel_tool_calls", "reasoning"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "service_tier"),
        *("safety_identifier", "store", "stream_options", "temperature", "top_logprobs", "top_p"),
        *("truncation", "user"),
    )

    model: Name = "sandpool"
    input: _TextOrList[InputItem]
    tools: list[InterpreterTool] = Field(min_length=1, max_length=1, fail_fast=True)
    stream: StrictBool = False
    previous_response_id: Name | None = None
    metadata: Labels = Field(default_factory=dict)
    # Accepted only with the values that match what sandpool does.
    tool_choice: _ToolChoice = "auto"
    background: Literal[False] = False
    max_tool_calls: int = Field(default=1, ge=1)
    text: TextOptions | None = None

    def model_post_init(self, _context: Any, /) -> None:
        _ = self.scanned  # Now, since validation runs in a thread if the input is large.

    @cached_property
    def scanned(self) -> ScannedInput:
        given = self.input
        items = [InputItem.model_construct(content=given)] if isinstance(given, str) else given
        # Everything before our last output has already run.
        new = list(takewhile(lambda item: not item.is_output, reversed(items)))[::-1]
        texts, file_ids = [], []
        for content in (item.content for item in new if item.role == "user"):
            if isinstance(content, str):
                texts.append(content)
            else:
                texts += [part.text for part in content if part.text is not None]
                file_ids += [part.file_id for part in content if part.file_id is not None]
        containers = (item.container_id for item in reversed(items) if item.container_id)
        return ScannedInput(texts, file_ids, next(containers, None))

    @property
    def code(self) -> str:
        return _joined_code(self.scanned.texts, "input")


_Tools = Annotated[list[InterpreterChoice], FAIL_FAST]


class TextPart(Params):
    type: Literal["text"]
    text: str


class Attachment(Params):
    file_id: Name
    tools: _Tools = Field(default_factory=list)


class ThreadMessage(Params):
    ignored = ("metadata",)

    role: Literal["user"] = Field(description="A run starts afresh, so it can have no history.")
    content: _TextOrList[TextPart]
    attachments: list[Attachment] = Field(default_factory=list, fail_fast=True)

    @property
    def texts(self) -> list[str]:
        return [self.content] if isinstance(self.content, str) else [p.text for p in self.content]


class InterpreterFiles(Params):
    file_ids: FileIds = Field(default_factory=list)


class ToolResources(Params):
    code_interpreter: InterpreterFiles = Field(default_factory=InterpreterFiles)


class Thread(Params):
    messages: Annotated[list[ThreadMessage], FAIL_FAST]
    metadata: Labels = Field(default_factory=dict)
    tool_resources: ToolResources = Field(default_factory=ToolResources)


class ThreadRunRequest(Params):
    """The messages are the code. Fields that only steer a language model do nothing."""

    model_config = body_like(
        {"assistant_id": "any", "thread": {"messages": [{"role": "user", "content": "6 * 7"}]}}
    )
    ignored = (
        *("instructions", "max_completion_tokens", "max_prompt_tokens", "parallel_tool_calls"),
        *("temperature", "top_p"),
    )

    assistant_id: Name
    thread: Thread
    stream: StrictBool = False
    model: Name = "sandpool"
    metadata: Labels = Field(default_factory=dict)
    tool_resources: ToolResources = Field(default_factory=ToolResources)
    # Accepted only with the values that match what sandpool does.
    tools: _Tools | None = Field(default=None, min_length=1)
    tool_choice: _ToolChoice = "auto"
    response_format: Annotated[
        Annotated[Literal["auto"], _TEXT] | Annotated[PlainFormat, _OTHER], _BY_FORM
    ] = "auto"
    truncation_strategy: Annotated[dict[Literal["type"], Literal["auto"]], IN_SLICES] | None = None

    @property
    def code(self) -> str:
        texts = (text for message in self.thread.messages for text in message.texts)
        return _joined_code(texts, "thread.messages")

    @property
    def file_ids(self) -> list[str]:
        return [
            *self.tool_resources.code_interpreter.file_ids,
            *self.thread.tool_resources.code_interpreter.file_ids,
            *(each.file_id for message in self.thread.messages for each in message.attachments),
        ]
