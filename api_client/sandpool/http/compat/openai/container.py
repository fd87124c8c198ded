"""A container, which is a session with a label in its metadata."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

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
from sandpool.http.compat.openai.errors import Refused, unknown
from sandpool.http.compat.openai.fields import Fields, FileIds
from sandpool.http.compat.openai.pages import Json
from sandpool.http.compat.openai.workspace import Workspace
from sandpool.http.config import OpenAISettings
from sandpool.http.room import room_for

IDLE_MINUTES = 20

MemoryLimit = Literal["1g", "4g", "16g", "64g"]


class NetworkPolicy(Fields):
    type: Literal["disabled"]


class ContainerOptions(Fields):
    file_ids: FileIds = Field(default_factory=list)
    memory_limit: MemoryLimit | None = None
    network_policy: NetworkPolicy | None = None


class Label(BaseModel):
    name: str
    auto: bool = False
    memory_limit: MemoryLimit | None = None


@dataclass(frozen=True)
class Container:
    session: AsyncSession
    info: SessionInfo
    label: Label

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
            label = Label.model_validate(info.metadata.get("openai"))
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
    label: Label,
    files: Mapping[str, File],
    idle_minutes: int = IDLE_MINUTES,
) -> Container:
    limits: dict[str, Any] = await room_for(caller, settings.runtime, files.values())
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
        raise Refused(
            "model",
            f"The runtime {runtime.name!r} is not Python; have the operator change "
            "SANDPOOL_OPENAI_RUNTIME",
        )
    if options.network_policy and runtime.network:
        raise Refused(
            f"{prefix}network_policy",
            f"The runtime {runtime.name!r} has a network; leave this out, or have the operator "
            "change SANDPOOL_OPENAI_RUNTIME",
        )
    if options.memory_limit and _memory_mb(options.memory_limit) > runtime.ceilings.memory_mb:
        raise Refused(
            f"{prefix}memory_limit",
            f"The ceiling is {runtime.ceilings.memory_mb} MB; ask for less, or have the operator "
            f"raise `ceilings.memory_mb` of the runtime {runtime.name!r}",
        )


async def _open_session(
    caller: AsyncClient, options: Json, label: Label, auto_kept_s: float
) -> AsyncSession:
    """Nobody deletes an auto container, so when room runs out the caller's stalest gives way."""
    try:
        return await caller.session(**options)
    except SessionRefused:
        if not await _close_stalest_auto(caller, _memory_mb(label.memory_limit), auto_kept_s):
            raise
    return await caller.session(**options)


async def _close_stalest_auto(caller: AsyncClient, wanted_mb: int, kept_s: float) -> bool:
    """Only one that is as large, or a request that can never fit would close them all."""
    idle = [it for it in await Container.all(caller) if it.label.auto and not it.info.busy]
    large = [it for it in idle if _memory_mb(it.label.memory_limit) >= wanted_mb]
    stalest = min(large, key=lambda it: it.info.used_at, default=None)
    if stalest is None or (datetime.now(UTC) - stalest.info.used_at).total_seconds() < kept_s:
        return False
    await stalest.session.close()
    return True


def _memory_mb(limit: MemoryLimit | None) -> int:
    return int(limit.removesuffix("g")) * 1024 if limit else 0
