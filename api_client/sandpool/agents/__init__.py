"""A tool that lets a model run code, through OpenAI- or Anthropic-style function calling.

The names below are public. The server behind `sandpool mcp` is not, and is not loaded here.
"""

from sandpool.agents.replies import ToolImage, ToolReply
from sandpool.agents.tool import AsyncCodeTool, CodeTool

__all__ = ["AsyncCodeTool", "CodeTool", "ToolImage", "ToolReply"]
