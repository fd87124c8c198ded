"""An OpenAI container, which is a session with `openai` metadata."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from sandpool import (
    AsyncClient,
    AsyncSession,
    File,
    Limits,
    NotFound,
    SandpoolError,
    SessionInfo,
    SessionRefused,
)
from sandpool.http.compat.openai import ids
from sandpool.http.compat.openai.protocol import BadParam, Json, unknown
from sandpool.http.compat.openai.schemas import ContainerOptions, MemoryLimit
from sandpool.http.compat.openai.workspace import Workspace
from sandpool.http.config import OpenAISettings
from sandpool.http.uploads import disk_limit_for

IDLE_MINUTES = 20


class ContainerMetadata(BaseModel):
    name: str
    auto: bool = False
    memory_limit: MemoryLimit | None = None


@dataclass(frozen=True)
class Container:
    """A snapshot of a container, with its session."""

    session: AsyncSession
    info: SessionInfo
    label: ContainerMetadata

    @classmethod
    async def attach(cls, caller: AsyncClient, session_id: str, given_id: str) -> Self:
        try:
            found = cls._of(caller, await caller.session(id=session_id).info())
        except NotFound:
            found = None
        if found is None:
            raise unknown("container for", given_id)
        return found

    @classmethod
    async def named(cls, caller: AsyncClient, container_id: str) -> Self:
        return await cls.attach(caller, ids.session_of_container(container_id), container_id)

    @classmethod
    async def all(cls, caller: AsyncClient) -> list[Self]:
        return [found for info in await caller.sessions() if (found := cls._of(caller, info))]

    @classmethod
    def _of(cls, caller: AsyncClient, info: SessionInfo) -> Self | None:
        try:
            label = ContainerMetadata.model_validate(info.metadata.get("openai"))
        except ValidationError:
            return None
        return cls(caller.session(id=info.id), info, label)

    @property
    def id(self) -> str:
        return ids.container_id(self.info.id, self.info.opened_at)

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.session)

    def json(self) -> Json:
        minutes = round(self.info.idle_timeout_s / 60)
        return {
            "id": self.id,
            "object": "container",
            "name": self.label.name,
            "status": "running",
            "created_at": int(self.info.opened_at.timestamp()),
            "last_active_at": int(self.info.used_at.timestamp()),
            "expires_after": {"anchor": "last_active_at", "minutes": minutes},
            "memory_limit": self.label.memory_limit,
        }


async def open_container(
    caller: AsyncClient,
    settings: OpenAISettings,
    label: ContainerMetadata,
    files: Mapping[str, File],
    idle_minutes: int = IDLE_MINUTES,
) -> Container:
    limits: dict[str, Any] = await disk_limit_for(caller, settings.runtime, files.values())
    if label.memory_limit:
        limits["memory_mb"] = _memory_mb(label.memory_limit)
    options = {
        "runtime": settings.runtime,
        "limits": Limits(**limits),
        "idle_timeout_s": idle_minutes * 60,
        "metadata": {"openai": label.model_dump()},
    }
    session = await _open_session(caller, options, label, settings.auto_kept_s)
    try:
        await Workspace(session).add(files)
        return Container(session, await session.info(), label)
    except BaseException:
        with suppress(SandpoolError):
            await session.close()
        raise


async def check_options(
    caller: AsyncClient, runtime_name: str, options: ContainerOptions, prefix: str = ""
) -> None:
    """Refuses what the runtime cannot give. `prefix` is where the options lie in the request."""
    runtime = (await caller.runtimes()).get(runtime_name)
    if runtime is None:
        return  # Opening the session says so, and lists the others.
    if not runtime.echoes:
        raise BadParam(
            "model",
            f"The runtime {runtime.name!r} is not Python; have the operator change "
            "SANDPOOL_OPENAI_RUNTIME",
        )
    if options.network_policy and runtime.network:
        raise BadParam(
            f"{prefix}network_policy",
            f"The runtime {runtime.name!r} has a network; leave this out, or have the operator "
            "change SANDPOOL_OPENAI_RUNTIME",
        )
    if options.memory_limit and _memory_mb(options.memory_limit) > runtime.ceilings.memory_mb:
        raise BadParam(
            f"{prefix}memory_limit",
            f"The ceiling is {runtime.ceilings.memory_mb} MB; ask for less, or have the operator "
            f"raise `ceilings.memory_mb` of the runtime {runtime.name!r}",
        )


async def _open_session(
    caller: AsyncClient, options: Json, label: ContainerMetadata, auto_kept_s: float
) -> AsyncSession:
    """Open a session. If there is no room, evict an auto container, which nobody deletes."""
    try:
        return await caller.session(**options)
    except SessionRefused:
        if not await _evict_auto(caller, _memory_mb(label.memory_limit), auto_kept_s):
            raise
    return await caller.session(**options)


async def _evict_auto(caller: AsyncClient, wanted_mb: int, kept_s: float) -> bool:
    """Close the least recently used idle auto container, and return whether there was one.

    It must be at least `wanted_mb` large, or a request that can never fit would close them all.
    """
    idle = [it for it in await Container.all(caller) if it.label.auto and not it.info.busy]
    large = [it for it in idle if _memory_mb(it.label.memory_limit) >= wanted_mb]
    stalest = min(large, key=lambda it: it.info.used_at, default=None)
    if stalest is None or (datetime.now(UTC) - stalest.info.used_at).total_seconds() < kept_s:
        return False
    await stalest.session.close()
    return True


def _memory_mb(limit: MemoryLimit | None) -> int:
    return int(limit.removesuffix("g")) * 1024 if limit else 0
