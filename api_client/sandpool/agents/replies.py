"""A tool's reply, and its format for each provider's API."""

import base64
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from sandpool import Result

Api = Literal["anthropic", "openai-chat", "openai-responses"]


@dataclass(frozen=True)
class ToolImage:
    """A picture that is small enough for a model."""

    path: str
    """The file in the workspace that it shows."""
    media_type: Literal["image/png", "image/jpeg"]
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class ToolReply:
    """The answer to one call."""

    text: str
    """For the model. It is never empty."""
    is_error: bool = False
    images: tuple[ToolImage, ...] = ()
    result: Result | None = field(default=None, repr=False)
    """For you: the untrimmed output and every file. None if no code ran to a result."""

    def message(self, api: Api, call_id: str) -> Any:
        """The dictionary to send back to `api`, for the tool call with this id."""
        if checked(api) == "anthropic":
            return {
                "type": "tool_result",
                "tool_use_id": call_id,
                "content": [{"type": "text", "text": self.text}, *map(_for_anthropic, self.images)],
                "is_error": self.is_error,
            }
        if api == "openai-responses":
            parts = [{"type": "input_text", "text": self.text}, *map(_for_openai, self.images)]
            output = parts if self.images else self.text
            return {"type": "function_call_output", "call_id": call_id, "output": output}
        unseen = "\n\nThis conversation carries no images, so you cannot see them."
        content = self.text + (unseen if self.images else "")
        return {"role": "tool", "tool_call_id": call_id, "content": content}


def checked(api: Api) -> Api:
    if api not in get_args(Api):
        raise ValueError(f"There is no API {api!r}; give one of {', '.join(get_args(Api))}.")
    return api


def _for_anthropic(image: ToolImage) -> dict[str, Any]:
    source = {"type": "base64", "media_type": image.media_type, "data": encoded(image)}
    return {"type": "image", "source": source}


def encoded(image: ToolImage) -> str:
    return base64.b64encode(image.data).decode()


def _for_openai(image: ToolImage) -> dict[str, Any]:
    return {"type": "input_image", "image_url": f"data:{image.media_type};base64,{encoded(image)}"}
