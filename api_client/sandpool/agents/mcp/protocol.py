"""Speaks MCP on standard input and output. It only translates for the desk."""

import asyncio
import itertools
import signal
from typing import IO, Any, cast

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from sandpool import __version__
from sandpool.agents.mcp.desk import Desk, Tool
from sandpool.agents.mcp.lines import Lines
from sandpool.agents.mcp.tools import Download
from sandpool.agents.replies import ToolReply, encoded

_PROGRESS_EVERY_S = 5


async def serve(desk: Desk) -> None:
    """Return, with the desk closed, once the host has closed a pipe or sent a signal."""
    server, lines = _server(desk), Lines()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, lines.end)
    try:
        async with stdio_server(anyio.wrap_file(cast(IO[str], lines))) as (incoming, outgoing):
            try:
                desk.prepare()
                await server.run(incoming, outgoing, server.create_initialization_options())
            finally:
                lines.end()
                # In here, since leaving waits for a host that may no longer be reading.
                with anyio.CancelScope(shield=True):
                    await desk.close()
    except* BrokenPipeError:
        pass


def _server(desk: Desk) -> Server[Any]:
    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(desk, each) for each in desk.tools.values()])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # A task of its own is cancelled once, and can clean up. The SDK cancels every await.
        call = desk.begin(params.name, params.arguments or {})
        try:
            waited_s = itertools.count(_PROGRESS_EVERY_S, _PROGRESS_EVERY_S)
            while not (await asyncio.wait([call], timeout=_PROGRESS_EVERY_S))[0]:
                await context.session.report_progress(next(waited_s))  # Keeps a host waiting.
            return _result(call.result())
        finally:
            call.cancel()

    return Server(
        "sandpool",
        version=__version__,
        instructions=desk.instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _tool(desk: Desk, tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=desk.describe(tool),
        input_schema=tool.json_schema(),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only, destructive_hint=tool is Download
        ),
    )


def _result(reply: ToolReply) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=reply.text)]
    for image in reply.images:
        content.append(
            types.ImageContent(type="image", data=encoded(image), mime_type=image.media_type)
        )
    return types.CallToolResult(content=content, is_error=reply.is_error)
