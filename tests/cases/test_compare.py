import random

import pytest

from sandpool import Compare, compare
from sandpool.compare import difference

LINES, EXACT, TOKENS, FLOAT = (Compare(mode=mode) for mode in ("lines", "exact", "tokens", "float"))


@pytest.mark.parametrize(
    ("how", "output", "expected", "problem"),
    [
        (EXACT, b"a\n", b"a\n", None),
        (EXACT, b"a\n", b"a", "differs at byte 2"),
        (EXACT, b"a\r\n", b"a\n", "differs at byte 2"),
        (LINES, b"a \t\r\nb\r\n\r\n", b"a\nb", None),
        (LINES, b"a\nb\n", b"\xef\xbb\xbfa\rb\r", None),
        (LINES, b"", b"\n\n", None),
        (LINES, b" a", b"a", "differs at line 1"),
        (LINES, b"a\n\nb", b"a\nb", "differs at line 2"),
        (LINES, b"a\n", b"a\n\nb\n", "ends before line 3"),
        (LINES, b"a\nb", b"a\n", "goes on past its expected end, at line 2"),
        (LINES, b"Yes", b"yes", "differs at line 1"),
        (Compare(ignore_case=True), b"Yes", b"yES", None),
        (TOKENS, b" 1\n2\t3 ", b"1 2 3", None),
        (TOKENS, b"1.0", b"1", "differs at token 1"),
        (TOKENS, b"1 2", b"1 2 3", "ends before token 3"),
        (Compare(mode="tokens", exact_spacing=True), b"1  2", b"1 2", "token or space 2"),
        (Compare(mode="tokens", exact_spacing=True), b"1 2", b"1 2\n", "ends before"),
        (FLOAT, b"x 0.3333333 1e3 -0", b"x 0.33333333 1000 0", None),
        (FLOAT, b"0.3334", b"0.3333", "differs at token 1"),
        (FLOAT, b"nan", b"1", "differs"),
        (FLOAT, b"nan inf", b"nan inf", None),
        (FLOAT, b"1_0", b"10", "differs"),
        (FLOAT, b"5", b"1e999", "differs"),
        (FLOAT, b"1" * 100_000 + b"x", b"1", "differs"),
        (Compare(abs_tolerance=0.5), b"1000.4", b"1000", None),
        (Compare(abs_tolerance=0.5), b"1001", b"1000", "differs"),
        (Compare(rel_tolerance=0.01), b"1009", b"1000", None),
        (Compare(rel_tolerance=0.01), b"0.001", b"0", "differs"),
    ],
    ids=lambda value: "",
)
def test_outputs_match_or_differ_by_the_chosen_rule(how, output, expected, problem):
    found = difference(output, expected, how)

    assert found is None if problem is None else problem in found


def test_where_blocks_end_changes_no_verdict(monkeypatch):
    rng = random.Random(5)
    rules = [LINES, EXACT, TOKENS, FLOAT, Compare(mode="tokens", exact_spacing=True)]

    def text():
        return b"".join(rng.choices([b"1", b"a", b" ", b"\n", b"\r", b"\r\n"], k=rng.randrange(9)))

    starts = [text() for _ in range(800)]
    trials = [(start + text(), start + text(), how) for start in starts for how in rules]
    whole = [difference(*trial) for trial in trials]
    monkeypatch.setattr(compare, "_BLOCK_BYTES", 2)

    assert [difference(*trial) for trial in trials] == whole
    assert None in whole
