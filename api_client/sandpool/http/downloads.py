"""Files go out as downloads, never as pages: a program chose their names and content."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import BinaryIO
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from sandpool import File
from sandpool.formatting import MIB


async def download(file: File) -> Response:
    """The file is opened now, while a failure can still be a status."""
    return _Download(file, await asyncio.to_thread(file.open))


class _Download(StreamingResponse):
    def __init__(self, file: File, stream: BinaryIO) -> None:
        self._stream = stream
        headers = {
            "Content-Length": str(file.size_bytes),
            "Content-Disposition": _disposition(file.path),
            "Content-Security-Policy": "sandbox; default-src 'none'",
        }
        super().__init__(self._chunks(), 200, headers, "application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._stream:
            await super().__call__(scope, Request(scope).state.body.disconnected, send)

    async def _chunks(self) -> AsyncIterator[bytes]:
        while chunk := await asyncio.to_thread(self._stream.read, MIB):
            yield chunk


def _disposition(path: str) -> str:
    name = re.split(r"[/\\]", path)[-1] or "unnamed"
    plain = re.sub(r'[^ -~]|["%;]', "_", name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'attachment; filename="{plain}"{exact}'
