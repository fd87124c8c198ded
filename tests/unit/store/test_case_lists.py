import json
import random

import pytest

from sandpool.store.case_lists import join_cases, split_cases
from sandpool.store.records import CaseSpec, CaseSpecs, Content, StoredCase, StoredCases, to_json

NAMES = ["", "é😀", '"}]}', '},{"name":"', "\\", "]", "x" * 300]


def in_chunks(data, size_bytes):
    return (data[at : at + size_bytes] for at in range(0, len(data), size_bytes))


@pytest.mark.parametrize("chunk_bytes", [1, 2, 7, 100, 10_000])
def test_a_list_splits_into_its_cases_wherever_its_chunks_end(chunk_bytes):
    rng = random.Random(chunk_bytes)

    for count in range(20):
        names = rng.choices(NAMES, k=count)
        cases = [CaseSpec(name=name, args=names, files={name: Content()}) for name in names]
        listed = to_json(CaseSpecs(cases=cases)).encode()

        assert list(split_cases(in_chunks(listed, chunk_bytes))) == list(map(to_json, cases))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_joined_cases_are_the_stored_format(count):
    cases = [StoredCase(status="ok", name=name) for name in NAMES[:count]]

    joined = b"".join(join_cases(to_json(case).encode() for case in cases))

    assert joined.decode() == to_json(StoredCases(cases=cases))


@pytest.mark.parametrize("listed", [b'{"new":1,"cases":[{"a":1}]}', b'{"cases":[{"a":1}],"new":1}'])
def test_a_field_from_a_later_release_is_passed_over(listed):
    assert list(map(json.loads, split_cases(in_chunks(listed, 4)))) == [{"a": 1}]


@pytest.mark.parametrize("listed", [b"", b'{"cases":[', b'{"cases":[{"a":1}', b'{"cases":[{"a"]}'])
def test_a_damaged_list_is_refused(listed):
    with pytest.raises(json.JSONDecodeError):
        list(split_cases([listed]))


@pytest.mark.parametrize(("count", "case_bytes"), [(2000, 100), (2, 100_000)])
def test_splitting_is_linear_and_never_parses_much_more_than_a_case(monkeypatch, count, case_bytes):
    listed = to_json(CaseSpecs(cases=[CaseSpec(name="x" * case_bytes)] * count)).encode()
    parsed, raw_decode = [], json.JSONDecoder.raw_decode

    def counting(decoder, text, start):
        parsed.append(len(text) - start)
        return raw_decode(decoder, text, start)

    monkeypatch.setattr(json.JSONDecoder, "raw_decode", counting)

    assert len(list(split_cases(in_chunks(listed, 100)))) == count
    assert max(parsed) <= 4 * case_bytes
    assert sum(parsed) <= 5 * len(listed)
