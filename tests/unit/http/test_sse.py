"""What an event stream sends when it is idle, stopped or abandoned."""

import asyncio
from types import SimpleNamespace

import pytest

from sandpool.http.disconnect import OpenWaits
from sandpool.http.json_stream import WINDOW
from sandpool.http.middleware.body_limit import LimitedBody
from sandpool.http.sse import DeferredJson, EventStream, sse

LARGE = "x" * (10 * WINDOW)
LARGE_EVENT = f'event: large\ndata: "{LARGE}"\n\n'
PING = ": waiting\n\n"


class Peer:
    """The ASGI side of one request."""

    def __init__(self):
        self.waits, self.incoming, self.sent = OpenWaits(), asyncio.Queue(), []

    async def read(self, events, on_chunk=None, kind=EventStream):
        async def send(message):
            self.sent.append(message.get("body", b"").decode())
            if on_chunk:
                await on_chunk()

        scope = {
            "type": "http",
            "method": "GET",
            "app": SimpleNamespace(state=SimpleNamespace(waits=self.waits)),
            "state": {"body": LimitedBody(self.incoming.get, None, 0, None)},
        }
        await kind(events, lambda error: sse("error", error.code))(scope, self.incoming.get, send)
        return "".join(self.sent)


async def large_then_idle():
    yield sse("large", LARGE)
    await asyncio.Future()


@pytest.fixture
def quick_pings(monkeypatch):
    monkeypatch.setattr(EventStream, "ping_s", 0.001)


def test_an_event_that_is_interrupted_is_completed_before_the_next():
    peer = Peer()

    async def stop_the_server():
        if len(peer.sent) == 3:
            peer.waits.end_within(0)

    text = asyncio.run(peer.read(large_then_idle(), stop_the_server))

    assert text.replace(PING, "") == LARGE_EVENT + 'event: error\ndata: "unavailable"\n\n'


def test_keep_alives_come_between_events_and_never_inside_one(quick_pings):
    peer = Peer()

    async def read_slowly():
        await asyncio.sleep(0.005)  # Several keep-alives come due during each chunk.
        if "".join(peer.sent).endswith(f'"\n\n{PING}'):
            peer.incoming.put_nowait({"type": "http.disconnect"})

    before, event, after = asyncio.run(peer.read(large_then_idle(), read_slowly)).partition(
        LARGE_EVENT
    )

    assert event
    assert after.startswith(PING)
    assert (before + after).replace(PING, "") == ""


def test_deferred_json_has_no_keep_alives(quick_pings):
    async def slow():
        await asyncio.sleep(0.02)
        yield iter(["{}"])

    assert asyncio.run(Peer().read(slow(), kind=DeferredJson)) == "{}"


def test_a_generator_can_await_in_its_clean_up_after_a_disconnect():
    peer, cleaned = Peer(), []

    async def events():
        try:
            yield sse("first", 1)
            peer.incoming.put_nowait({"type": "http.disconnect"})
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.001)
            cleaned.append(True)

    assert asyncio.run(peer.read(events())) == "event: first\ndata: 1\n\n"
    assert cleaned
