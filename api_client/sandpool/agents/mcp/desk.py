"""Answers the server's calls, one at a time and in order, once the runtime has an image."""

import asyncio
import logging
from functools import partial

from sandpool import AsyncClient, Limits, SandpoolError
from sandpool.agents import prompts
from sandpool.agents.arguments import Refused
from sandpool.agents.mcp.root import Root
from sandpool.agents.mcp.tools import HOST_TOOLS, SANDBOX_TOOLS, HostTool, SandboxTool
from sandpool.agents.replies import ToolReply
from sandpool.agents.steps import cancellable, run_async
from sandpool.agents.tool_session import DEFAULT_MAX_CHARS, Action, ToolSession

logger = logging.getLogger(__name__)

_WAITS_FOR_IMAGE_S = 30
"""Hosts commonly give up on a call after a minute."""

Tool = type[SandboxTool] | type[HostTool]


class Desk:
    def __init__(
        self, client: AsyncClient, runtime: str, limits: Limits, root: Root | None
    ) -> None:
        self.bench = ToolSession(client, runtime, limits, {}, DEFAULT_MAX_CHARS)
        offered: list[Tool] = [*SANDBOX_TOOLS, *(HOST_TOOLS if root else ())]
        self.tools = {tool.name: tool for tool in offered}
        self._client = client
        self._root = root
        self._turn = asyncio.Lock()
        self._preparing: asyncio.Task[SandpoolError | None] | None = None
        self._lacks_image = False
        self._calls: set[asyncio.Task[ToolReply]] = set()

    @property
    def instructions(self) -> str:
        files = (
            f"Only {self._root.path} is shared from the user's computer, by upload and download."
            if self._root
            else "No file of the user's computer can be reached, unless they add --root FOLDER to "
            "this server's arguments."
        )
        return f"These tools share one private Linux sandbox, which keeps its state. {files}"

    def describe(self, tool: Tool) -> str:
        root = self._root.path if self._root else ""
        return tool.description.format(about=prompts.about(self.bench.runtime), root=root)

    def prepare(self) -> asyncio.Task[SandpoolError | None]:
        """Have the image built, unless that is done or under way. What failed is tried again."""
        if self._preparing is None or (self._preparing.done() and self._preparing.result()):
            self._preparing = asyncio.create_task(cancellable(self._prepare()))
        return self._preparing

    def begin(self, name: str, arguments: object) -> asyncio.Task[ToolReply]:
        call = asyncio.create_task(self._answer(name, arguments))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    async def close(self) -> None:
        """Stop every call, then the session, then the client."""
        tasks = [*self._calls, *filter(None, [self._preparing])]
        for task in tasks:
            if not task.cancelling():  # A second time would cut its cleaning up short.
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await run_async(self.bench.close())
        await self._client.close()

    async def _answer(self, name: str, arguments: object) -> ToolReply:
        try:
            action, timeout_s = self._read(name, arguments)
            give_up_at = asyncio.get_running_loop().time() + (timeout_s or _WAITS_FOR_IMAGE_S)
            async with self._turn:
                await self._await_image(give_up_at)
                return await run_async(self.bench.answer(action))
        except Refused as refusal:
            return ToolReply(prompts.printable(str(refusal)), is_error=True)
        except (SandpoolError, OSError) as error:
            text = f"The sandbox is unavailable, through no fault of this call. {error}"
            return ToolReply(prompts.printable(text), is_error=True)

    def _read(self, name: str, arguments: object) -> tuple[Action, float | None]:
        if name not in self.tools:
            raise Refused(f"There is no tool {name[:80]!r}; use {', '.join(self.tools)}.")
        given = self.tools[name].read(arguments)
        if isinstance(given, SandboxTool):
            return partial(given.perform, self.bench), getattr(given, "timeout_s", None)
        assert self._root is not None
        return partial(given.perform, self._root, self.bench), None

    async def _await_image(self, give_up_at: float) -> None:
        preparing, runtime = self.prepare(), self.bench.runtime
        while not preparing.done():
            await asyncio.wait([preparing], timeout=0.25)
            late = asyncio.get_running_loop().time() >= give_up_at
            if late and self._lacks_image:
                for worker in (await cancellable(self._client.status())).workers:
                    if runtime in worker.building:
                        raise Refused(
                            "Nothing was done, since the sandbox's image is still being built. "
                            "That happens once, and takes a few minutes; make the same call again. "
                            f"The build is at: {worker.building[runtime][:200]}"
                        )
        if error := preparing.result():
            raise error

    async def _prepare(self) -> SandpoolError | None:
        runtime = self.bench.runtime
        try:
            if not any(runtime in each.runtimes for each in (await self._client.status()).workers):
                self._lacks_image = True
                # An embedded worker builds an image when a session asks for it.
                async with self._client.session(runtime, idle_timeout_s=1):
                    pass
        except SandpoolError as error:
            logger.warning("sandpool: %s", error)
            return error
        return None
