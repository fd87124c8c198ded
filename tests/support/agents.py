import struct
import zlib
from contextlib import asynccontextmanager

import mcp

from sandpool import AsyncClient
from tests.support.fleet import SANDPOOL

SALES = "shop,units\nnorth,4\nsouth,6\nnorth,5\n"


def png(width=1, height=1):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def async_client(fleet):
    given = fleet.settings
    return AsyncClient(given.redis_url, blob_url=given.blob_url, namespace=given.namespace)


@asynccontextmanager
async def host(env, *args):
    """The SDK's own client, with `sandpool mcp ARGS` as its server."""
    command, *before = SANDPOOL
    server = mcp.StdioServerParameters(
        command=command, args=[*before, "mcp", *map(str, args)], env=dict(env)
    )
    async with mcp.Client(server) as client:
        yield client
