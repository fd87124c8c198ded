"""One tool for function calling, for ordinary code and for asyncio."""

import asyncio
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any, Self, cast

from sandpool import AsyncClient, AsyncSession, Client, Limits, Session
from sandpool.agents import prompts, replies
from sandpool.agents.arguments import Refused, RunCode
from sandpool.agents.replies import Api, ToolReply
from sandpool.agents.steps import Steps, run, run_async
from sandpool.agents.tool_session import DEFAULT_MAX_CHARS, DEFAULT_RUNTIME, ToolSession
from sandpool.models.inputs import FileContent

_LEAST_CHARS = 100


class _Tool:
    def __init__(
        self,
        client: Client | AsyncClient,
        runtime: str,
        limits: Limits | None,
        files: Mapping[str, FileContent] | None,
        max_chars: int,
    ) -> None:
        if max_chars < _LEAST_CHARS:
            raise ValueError(f"max_chars is {max_chars}; give at least {_LEAST_CHARS}.")
        self._bench = ToolSession(client, runtime, limits, files or {}, max_chars)
        given = f" These files are there: {prompts.listed(list(files))}." if files else ""
        self.name = "run_code"
        self.description = (
            f"Run Python or Bash in a private Linux sandbox. {prompts.PYTHON} {prompts.SHELL} "
            f"{prompts.about(runtime)}{given}"
        )
        self.schema = RunCode.json_schema()
        """The JSON schema of the arguments."""

    def definition(self, api: Api) -> Any:
        """The dictionary to put among the `tools` of a request to `api`."""
        return replies.definition(api, self.name, self.description, self.schema)

    def _answer(self, arguments: object) -> Steps[ToolReply]:
        try:
            given = RunCode.read(arguments)
        except Refused as refusal:
            return ToolReply(prompts.printable(str(refusal)), is_error=True)
        action = partial(self._bench.run_code, given.language, given.code, given.timeout_s)
        return (yield from self._bench.answer(action))


class CodeTool(_Tool):
    """Lets a model run code in one session, which opens at the first call.

    Each new session gets `files`. A reply has about `max_chars` characters of output at most.
    Calls from several threads run one at a time.
    """

    def __init__(
        self,
        client: Client,
        *,
        runtime: str = DEFAULT_RUNTIME,
        limits: Limits | None = None,
        files: Mapping[str, FileContent] | None = None,
        max_chars: int = DEFAULT_MAX_CHARS,
    ) -> None:
        if isinstance(client, AsyncClient):
            raise TypeError("CodeTool takes a Client; with an AsyncClient, use AsyncCodeTool.")
        super().__init__(client, runtime, limits, files, max_chars)
        self._turn = threading.Lock()

    def call(self, arguments: object) -> ToolReply:
        """Answer a model's arguments, a mapping or its JSON. Nothing that it sends will raise."""
        with self._turn:
            return run(self._answer(arguments))

    def session(self) -> Session:
        """The session that the next call will use, for moving files. Opens one if need be."""
        with self._turn:
            return cast(Session, run(self._bench.session()))

    def close(self) -> None:
        """End the session, during a call too. The client stays open."""
        run(self._bench.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCodeTool(_Tool):
    """`CodeTool` for asyncio."""

    def __init__(
        self,
        client: AsyncClient,
        *,
        runtime: str = DEFAULT_RUNTIME,
        limits: Limits | None = None,
        files: Mapping[str, FileContent] | None = None,
        max_chars: int = DEFAULT_MAX_CHARS,
    ) -> None:
        if isinstance(client, Client):
            raise TypeError("AsyncCodeTool takes an AsyncClient; with a Client, use CodeTool.")
        super().__init__(client, runtime, limits, files, max_chars)
        self._turn = asyncio.Lock()

    async def call(self, arguments: object) -> ToolReply:
        """Answer a model's arguments. Calls that are made together run in the order made."""
        async with self._turn:
            return await run_async(self._answer(arguments))

    async def session(self) -> AsyncSession:
        """The session that the next call will use, for moving files. Opens one if need be."""
        async with self._turn:
            return cast(AsyncSession, await run_async(self._bench.session()))

    async def close(self) -> None:
        """End the session, during a call too. The client stays open."""
        await run_async(self._bench.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
