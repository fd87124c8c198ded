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

    def leave(self):
        self.incoming.put_nowait({"type": "http.disconnect"})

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
    peer, ping_is_due = Peer(), asyncio.Event()

    def noting_pings(*args):
        stream = EventStream(*args)
        make_ping = stream.ping_message_factory
        stream.ping_message_factory = lambda: ping_is_due.set() or make_ping()
        return stream

    async def read_slowly():
        if "x" in peer.sent[-1]:  # A keep-alive comes due during each chunk of the event.
            await ping_is_due.wait()
            ping_is_due.clear()
        if "".join(peer.sent).endswith(f'"\n\n{PING}'):
            peer.leave()

    text = asyncio.run(peer.read(large_then_idle(), read_slowly, noting_pings))
    before, event, after = text.partition(LARGE_EVENT)

    assert event
    assert after.startswith(PING)
    assert (before + after).replace(PING, "") == ""


def test_deferred_json_has_no_keep_alives(quick_pings):
    other = Peer()

    async def leave_after_three_pings():
        if other.sent.count(PING) == 3:
            other.leave()

    async def slow():
        await other.read(large_then_idle(), leave_after_three_pings)
        yield iter(["{}"])

    assert asyncio.run(Peer().read(slow(), kind=DeferredJson)) == "{}"


def test_a_generator_can_await_in_its_clean_up_after_a_disconnect():
    peer, cleaned = Peer(), []

    async def events():
        try:
            yield sse("first", 1)
            peer.leave()
            await asyncio.Future()
        finally:
            for _ in range(10):  # Turns of the loop, any of which could deliver a cancellation.
                await asyncio.sleep(0)
            cleaned.append(True)

    assert asyncio.run(peer.read(events())) == "event: first\ndata: 1\n\n"
    assert cleaned
