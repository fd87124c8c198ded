"""The work of validating, checking and packing a job grows in step with the job's size."""

import random
import sys
from itertools import permutations

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sandpool import Case, Checker, InvalidJob, Job, Limits
from sandpool.models.paths import PathSet, clean_path
from sandpool.text import encode_source, tidy_text
from sandpool.transport.redis.validation import CheckerSet
from tests.support.costly_jobs import deep_path

SCALE = 6


def calls_made_by(function):
    """How many functions it calls, those in C included."""
    calls = 0

    def count(_frame, event, _arg):
        nonlocal calls
        calls += event in ("call", "c_call")

    earlier = sys.getprofile()
    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(earlier)
    return calls


def random_job(shape, scale):
    """The fields of a job in which everything that can be counted is `scale` times as many."""
    chance = random.Random(shape)
    paths, args, variables, checker_files = (chance.randint(5, 20) * scale for _ in range(4))
    path_of = chance.choice([deep_path, "f{}".format])
    shared = Checker(code="pass", files={path_of(n): "" for n in range(checker_files)})
    judges = [
        lambda _: shared,
        lambda number: {"code": "pass", "args": [str(number)]},
        lambda number: {"code": f"pass  # {number}", "files": {"data": str(number)}},
        lambda number: {"code": "pass", "limits": {"timeout_s": 1 + number / 100}},
        lambda _: "tokens",
    ]
    judges = chance.sample(judges, chance.randint(1, 3))
    cases = [
        {"files": {f"case/{n}": ""}, "args": ["a"], "compare": judges[n % len(judges)](n)}
        for n in range(6 * chance.randint(1, 3) * scale)
    ]
    return {
        "files": {path_of(number): "" for number in range(paths)},
        "args": ["word"] * args,
        "env": {f"V{number}": "" for number in range(variables)},
        "cases": cases,
        "idempotency_key": f"{shape}-{scale}",
    }


@pytest.mark.parametrize("shape", range(12))
def test_submitting_makes_calls_in_proportion_to_the_jobs_size(bare_fleet, shape):
    def calls(scale):
        fields = random_job(shape, scale)
        return calls_made_by(lambda: bare_fleet.client.submit("pass", **fields))

    calls(2 + 2 * SCALE)  # Builds the validators, and makes the blob store.
    small, large, larger = calls(1), calls(1 + SCALE), calls(1 + 2 * SCALE)

    assert larger - large < 1.2 * (large - small)


_NAMES = st.sampled_from(["a", "b", "a.b", "a-", "a0", "é"])
_PATHS = st.lists(_NAMES, min_size=1, max_size=3).map("/".join)


def clash(paths):
    return any(lower.startswith(f"{upper}/") for upper, lower in permutations(paths, 2))


def refuses(function, *args):
    try:
        function(*args)
    except ValueError:
        return True
    return False


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(st.sets(_PATHS, max_size=6), _PATHS)
def test_a_tree_refuses_exactly_the_paths_that_lie_under_a_file(paths, further):
    assert refuses(PathSet, paths) == clash(paths)
    if not clash(paths):
        assert refuses(PathSet(paths).check_fits, further) == clash(paths | {further})


@pytest.mark.parametrize(
    ("path", "clean"),
    [
        *((same, same) for same in ("a", "..a/.b/...", "a b/c~", "/".join("a" * 32), "a" * 255)),
        *(("./a", "a"), ("a/./b", "a/b"), ("a//b", "a/b"), ("a/.", "a"), ("ab:/c", "ab:/c")),
        *((bad, None) for bad in ("", ".", "a/..", "../a", "/a", "a/", "c:/a", "a\\b", "a\n")),
        *((bad, None) for bad in ("/".join("a" * 33), "a" * 256, "a\x7f", "./" * 512 + "a")),
    ],
)
def test_the_shortcut_for_plain_paths_takes_no_other(path, clean):
    assert (None if refuses(clean_path, path) else clean_path(path)) == clean


def test_a_cases_file_may_replace_the_jobs_but_not_clash_with_it(bare_fleet):
    def submit(path):
        cases = [Case(), Case(files={path: ""})]
        return bare_fleet.client.submit("pass", files={"a/b": ""}, cases=cases)

    assert submit("a/b").status() == "queued"
    for path, cause in {"a": "'a' is both", "a/b/c": "'a/b' is both", "main.py": "saved"}.items():
        with pytest.raises(InvalidJob, match=rf"cases\[1\]: .*{cause}"):
            submit(path)


def test_args_are_bounded_together_with_those_of_the_longest_case():
    args = ["a" * 60_000]

    assert Job(code="", args=args, cases=[Case(args=args)] * 3).args == args
    with pytest.raises(InvalidJob, match="120 KiB"):
        Job(code="", args=args, cases=[Case(), Case(args=[*args, "a" * 3000]), Case()])


def test_checkers_are_one_only_if_they_would_run_alike(bare_fleet):
    python = bare_fleet.client.runtimes()["python"]
    roomy = python.model_copy(update={"limits": Limits(memory_mb=1024)})
    checkers = [
        Checker(code="1", files={"a": "1", "b": "2"}),
        Checker(code="1", files={"b": "2", "a": "1"}, args=["-v"]),
        Checker(code="1", files={"a": "1", "b": "3"}),
        Checker(code="1"),
        Checker(code="1", limits=Limits(memory_mb=Limits().memory_mb)),
    ]

    assert list(map(CheckerSet({"python": roomy}).add, checkers)) == [0, 0, 1, 2, 3]


def test_line_ends_are_tidied_across_the_windows_of_a_long_text():
    assert tidy_text("a\r\r\nb\rc\r\n" * 50_000 + "\r") == "a\nb\rc\n" * 50_000 + "\r"


@pytest.mark.parametrize("codec", ["punycode", "IDNA"])
def test_a_coding_line_cannot_choose_a_codec_that_takes_quadratic_time(codec):
    assert encode_source(f"# coding: {codec}\né", "main.py") == "# coding: utf-8\né".encode()
