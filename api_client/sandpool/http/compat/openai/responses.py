"""The route /openai/v1/responses."""

import asyncio
import base64
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from functools import partial

from fastapi import Request, Response

from sandpool import AsyncClient, Result
from sandpool.formatting import MIB
from sandpool.http.compat.openai import ids, stored
from sandpool.http.compat.openai.container import (
    Container,
    ContainerMetadata,
    check_options,
    open_container,
)
from sandpool.http.compat.openai.protocol import NO_RETRY, BadParam, Json, new_router
from sandpool.http.compat.openai.response_events import ResponseEvents
from sandpool.http.compat.openai.results import image_type, produced
from sandpool.http.compat.openai.schemas import ResponseRequest
from sandpool.http.config import OpenAISettings
from sandpool.http.dialect import Caller, Configured
from sandpool.http.disconnect import interruptible
from sandpool.http.json_stream import json_pieces
from sandpool.http.openapi import EVENTS
from sandpool.http.sse import DeferredJson, EventStream, Pieces, call_events, sse

router = new_router("/responses")

_INLINE_IMAGE_BYTES = 8 * MIB
"""For all the images of a response. Those past it are still cited."""
_OPTIONS = "tools[0].container."


@router.post("", responses=EVENTS)
async def create_response(
    request: Request, caller: Caller, config: Configured, body: ResponseRequest
) -> Response:
    """Run `input` as Python in a container. There is no language model."""
    code = body.code
    async with interruptible(request):
        container = await _container(caller, config.openai, body)
    events = ResponseEvents(body, code, container)

    def encoded(some: Iterable[Json]) -> Pieces:
        for event in some:
            if body.stream:
                yield from sse(event["type"], event)
            elif _is_last(event):
                yield from json_pieces(event["response"])

    async def stream() -> AsyncGenerator[Pieces, None]:
        yield encoded(events.begin())
        async with aclosing(call_events(partial(container.session.run, code))) as progress:
            async for event in progress:
                if event.result:
                    urls = await asyncio.to_thread(_image_urls, event.result)
                    yield encoded(events.finish(event.result, urls))
                else:
                    yield encoded(events.output(event.text, event.data))

    # The SDK sends a request again if its connection breaks or times out, unless it has seen
    # NO_RETRY. So the headers leave before the code does, with or without a stream.
    reply = EventStream if body.stream else DeferredJson
    return reply(stream(), lambda error: encoded(events.fail(error.detail)), NO_RETRY)


async def _container(
    caller: AsyncClient, settings: OpenAISettings, body: ResponseRequest
) -> Container:
    """The container that the request means, with the request's files in it."""
    wanted = body.tools[0].container
    if isinstance(wanted, str):
        container = await Container.named(caller, wanted)
        await container.workspace.add_new(await stored.inputs(caller, body.file_ids, "input"))
        return container
    files = await stored.inputs(caller, wanted.file_ids + body.file_ids, f"{_OPTIONS}file_ids")
    earlier = await _earlier_container(caller, body)
    runtime = earlier.info.runtime if earlier else settings.runtime
    await check_options(caller, runtime, wanted, _OPTIONS)
    if earlier is None:
        label = ContainerMetadata(name="auto", auto=True, memory_limit=wanted.memory_limit)
        return await open_container(caller, settings, label, files)
    if wanted.memory_limit not in (None, earlier.label.memory_limit):
        remedy = "The earlier response's container has another; leave this out"
        raise BadParam(f"{_OPTIONS}memory_limit", remedy)
    await earlier.workspace.add_new(files)
    return earlier


async def _earlier_container(caller: AsyncClient, body: ResponseRequest) -> Container | None:
    if container_id := body.earlier_container_id:
        return await Container.named(caller, container_id)
    if previous := body.previous_response_id:
        return await Container.attach(caller, ids.session_of_response(previous), previous)
    return None


def _is_last(event: Json) -> bool:
    return "response" in event and event["response"]["status"] != "in_progress"


def _image_urls(result: Result) -> list[str]:
    """Data URLs of the images, since a URL on this server would need the API key."""
    urls, room_bytes = [], _INLINE_IMAGE_BYTES
    for file in produced(result):
        if (kind := image_type(file)) and 0 < file.size_bytes <= room_bytes:
            room_bytes -= file.size_bytes
            urls.append(f"data:{kind};base64,{base64.b64encode(file.read()).decode()}")
    return urls
