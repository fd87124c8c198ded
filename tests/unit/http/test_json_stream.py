"""JSON that is made in pieces is the JSON that would be made at once."""

import asyncio
import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandpool.http.json_stream import (
    WINDOW,
    Base64Bytes,
    Output,
    Text,
    Transcript,
    json_pieces,
    paced_chunks,
)
from sandpool.models.result import new_decoder, output_text

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
_FRAGMENTS = [
    b"\n",
    b'"',
    b"\0",
    b"\xff",
    b"\xe2\x82",
    b"\xf0\x9f",
    b"\x80",
    *map(str.encode, "aé€😀"),
]
# Each lies at the start, or across the edge of a window.
outputs = st.builds(
    lambda padding, fragments: b"." * padding + b"".join(fragments),
    st.sampled_from([0, *range(WINDOW - 6, WINDOW + 1)]),
    st.lists(st.sampled_from(_FRAGMENTS), max_size=6),
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=10,
)


def chunks_of(value):
    async def collect():
        return [chunk async for chunk in paced_chunks(json_pieces(value))]

    return asyncio.run(collect())


def encoded(value):
    return b"".join(chunks_of(value)).decode("ascii")


@seeded
@given(values)
def test_plain_values_are_encoded_as_the_standard_library_does(value):
    assert encoded(value) == json.dumps(value, separators=(",", ":"))


@seeded
@given(outputs, st.booleans(), st.sampled_from(["", "é\n"]))
def test_output_reads_as_the_library_decodes_it(data, truncated, before):
    text, whole = (
        Text(before) + Text(Output(data, truncated)),
        before + output_text(data, truncated),
    )

    assert encoded(text) == encoded(whole) == json.dumps(whole)
    assert (text.count_characters(), text.last_character()) == (len(whole), whole[-1:])


@seeded
@given(outputs, st.booleans())
def test_exact_bytes_are_given_only_where_the_text_differs(data, truncated):
    exact = base64.b64encode(data).decode()
    differs = output_text(data, truncated).encode() != data

    assert json.loads(encoded(Base64Bytes(data))) == exact
    assert json.loads(encoded(Base64Bytes(data, null_if_utf8=True))) == (exact if differs else None)


@seeded
@given(outputs, st.integers(1, 8))
def test_a_transcript_is_what_was_sent_wherever_the_output_was_cut(data, cut):
    transcript, decoder, sent = Transcript(), new_decoder(), ""
    for piece in (data[:-cut], data[-cut:]):
        sent += (text := decoder.decode(piece))
        transcript.add(text, piece)

    assert (encoded(transcript.text), transcript.length) == (json.dumps(sent), len(sent))


@pytest.mark.parametrize(
    "value",
    [
        pytest.param("\0" * (20 * WINDOW), id="string"),
        pytest.param(Text(Output(b"\xff" * (20 * WINDOW))), id="output"),
        pytest.param(Base64Bytes(b"\xff" * (40 * WINDOW)), id="base64"),
        pytest.param(Base64Bytes(b"a" * (20 * WINDOW), null_if_utf8=True), id="only checked"),
        pytest.param([{"id": "x" * 1000}] * 2000, id="listing"),
    ],
)
def test_large_work_is_done_in_many_small_steps(value):
    sizes = [len(chunk) for chunk in chunks_of(value)]

    assert len(sizes) >= 20
    assert max(sizes) < 8 * WINDOW
