"""The body of POST /threads/runs."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, Tag

from sandpool.http.compat.openai.fields import TEXT_OR_OTHER, Fields, FileIds, Labels, Name, code_of
from sandpool.http.compat.openai.response_request import InterpreterChoice, PlainFormat
from sandpool.http.openapi import body_like
from sandpool.models.fail_fast import FAIL_FAST, IN_SLICES

_TEXT, _OTHER = Tag("<text>"), Tag("<other>")
_Tools = Annotated[list[InterpreterChoice], FAIL_FAST]


class TextPart(Fields):
    type: Literal["text"]
    text: str


class Attachment(Fields):
    file_id: Name
    tools: _Tools = Field(default_factory=list)


class ThreadMessage(Fields):
    moot = ("metadata",)

    role: Literal["user"] = Field(description="A run starts afresh, so it can have no history.")
    content: Annotated[
        Annotated[str, _TEXT] | Annotated[list[TextPart], FAIL_FAST, _OTHER], TEXT_OR_OTHER
    ]
    attachments: list[Attachment] = Field(default_factory=list, fail_fast=True)

    @property
    def texts(self) -> list[str]:
        return [self.content] if isinstance(self.content, str) else [p.text for p in self.content]


class InterpreterFiles(Fields):
    file_ids: FileIds = Field(default_factory=list)


class ToolResources(Fields):
    code_interpreter: InterpreterFiles = Field(default_factory=InterpreterFiles)


class Thread(Fields):
    messages: Annotated[list[ThreadMessage], FAIL_FAST]
    metadata: Labels = Field(default_factory=dict)
    tool_resources: ToolResources = Field(default_factory=ToolResources)


class ThreadRunRequest(Fields):
    """The messages are the code. Fields that only steer a language model do nothing."""

    model_config = body_like(
        {"assistant_id": "any", "thread": {"messages": [{"role": "user", "content": "6 * 7"}]}}
    )
    moot = (
        *("instructions", "max_completion_tokens", "max_prompt_tokens", "parallel_tool_calls"),
        *("temperature", "top_p"),
    )

    assistant_id: Name
    thread: Thread
    stream: StrictBool = False
    model: Name = "sandpool"
    metadata: Labels = Field(default_factory=dict)
    tool_resources: ToolResources = Field(default_factory=ToolResources)
    # These are taken only with the values that describe what happens anyway.
    tools: _Tools | None = Field(default=None, min_length=1)
    tool_choice: Annotated[
        Annotated[Literal["auto", "required"], _TEXT] | Annotated[InterpreterChoice, _OTHER],
        TEXT_OR_OTHER,
    ] = "auto"
    response_format: Annotated[
        Annotated[Literal["auto"], _TEXT] | Annotated[PlainFormat, _OTHER], TEXT_OR_OTHER
    ] = "auto"
    truncation_strategy: Annotated[dict[Literal["type"], Literal["auto"]], IN_SLICES] | None = None

    @property
    def code(self) -> str:
        texts = (text for message in self.thread.messages for text in message.texts)
        return code_of(texts, "thread.messages")

    @property
    def file_ids(self) -> list[str]:
        return [
            *self.tool_resources.code_interpreter.file_ids,
            *self.thread.tool_resources.code_interpreter.file_ids,
            *(each.file_id for message in self.thread.messages for each in message.attachments),
        ]
