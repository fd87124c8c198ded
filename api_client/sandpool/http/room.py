"""Sizes the workspace for a dialect that cannot ask for a larger one."""

from collections.abc import Iterable

from sandpool import AsyncClient, File
from sandpool.formatting import MIB


async def room_for(caller: AsyncClient, runtime: str, files: Iterable[File]) -> dict[str, int]:
    """The limits under which a session's first files come on top of its runtime's usual room."""
    files_mb = sum(file.size_bytes for file in files) // MIB
    if files_mb and (known := (await caller.runtimes()).get(runtime)):
        return {"disk_mb": min(known.limits.disk_mb + files_mb, known.ceilings.disk_mb)}
    return {}
