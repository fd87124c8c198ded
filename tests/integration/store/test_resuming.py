"""A reader that goes on from any event's id misses nothing and gets nothing twice."""

from itertools import islice

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandpool import Case
from sandpool.store import leases
from sandpool.store.output import Chunk
from sandpool.store.records import Content, StoredRun
from sandpool.testing import FakeClient

# Halves of characters, and a byte that is none.
PIECES = st.lists(
    st.tuples(
        st.sampled_from(["stdout", "stderr"]),
        st.sampled_from([b"a", b"b\xc3", b"\xa9", b"\xe2\x82", b"\xac", b"\xff"]),
    ),
    max_size=5,
)


def play(store, lease, pieces):
    written = {"stdout": b"", "stderr": b""}
    for stream, data in pieces:
        store.run(leases.add_output(lease, [Chunk(stream, len(written[stream]), data)]))
        written[stream] += data
    return written


def summary(events):
    """The events that are not output, and the last attempt's output."""
    last = max(event.attempt for event in events)
    outputs = {
        stream: [each for each in events if each.stream == stream and each.attempt == last]
        for stream in ("stdout", "stderr")
    }
    return (
        [(event.type, event.attempt) for event in events if event.type != "output"],
        [
            ("".join(e.text for e in some), b"".join(e.data for e in some))
            for some in outputs.values()
        ],
    )


@settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(pieces=PIECES, retried=st.booleans())
def test_any_live_or_replayed_event_can_be_resumed_from(store, pieces, retried):
    handle = store.client.submit("pass")
    live, lease = handle.events(5), store.start()
    seen = list(islice(live, 2))
    if retried:
        play(store, lease, [("stdout", b"lost")])
        seen.append(next(live))
        store.run(leases.give_up(lease, "A fault.", back_off=False))
        lease = store.start()
    written = play(store, lease, pieces)
    seen += islice(live, len(pieces) + 2 * retried)
    contents = {stream: Content(data=data) for stream, data in written.items()}
    store.finish(lease, StoredRun(status="ok", **contents))
    seen += live
    replayed = list(handle.events(5))

    assert summary(replayed) == summary(seen)
    for events in (seen, replayed):
        for count, event in enumerate(events, 1):
            rest = list(handle.events(5, after=event.id))
            assert summary(events[:count] + rest) == summary(events)
            if rest:
                assert list(handle.events(5, after=rest[0].id)) == rest[1:]


def test_cases_are_not_repeated():
    cases = [Case(name=name) for name in "abc"]
    handle = FakeClient().submit("pass", cases=cases)
    first = next(event for event in handle.events() if event.case)

    assert [each.case.name for each in handle.events(after=first.id) if each.case] == ["b", "c"]
