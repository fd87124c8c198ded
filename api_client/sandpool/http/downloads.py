"""Files go out as downloads, never as pages: a program chose their names and content."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import BinaryIO
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import StreamingResponse

from sandpool import File
from sandpool.models.base import MIB


async def download(file: File) -> Response:
    stream = await asyncio.to_thread(file.open)  # Now, while a failure can still be a status.
    headers = {
        "Content-Length": str(file.size_bytes),
        "Content-Disposition": _disposition(file.path),
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return StreamingResponse(_chunks(stream), 200, headers, "application/octet-stream")


async def _chunks(stream: BinaryIO) -> AsyncIterator[bytes]:
    with stream:
        while chunk := await asyncio.to_thread(stream.read, MIB):
            yield chunk


def _disposition(path: str) -> str:
    name = re.split(r"[/\\]", path)[-1] or "unnamed"
    plain = re.sub(r'[^ -~]|["%;]', "_", name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'attachment; filename="{plain}"{exact}'
