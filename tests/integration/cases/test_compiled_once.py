"""A Python job with many cases is compiled once, and no case can tell."""

import pytest

from sandpool import Case, Limits

MANY = [Case()] * 10
# The frame below a script's is that of the supervisor's `_execute`.
IS_SHARED = "import sys; print(bool(sys._getframe(1).f_locals['bytecode']))"
SCRIPTS = {
    "names": '"""Doc."""\nprint(__doc__, __name__, __file__, (lambda: 0).__code__.co_filename)',
    "a traceback": "def f(x):\n    return 1 + x['a']['b']\nf({'a': None})",
    "a syntax error": "print('never')\nprint(",
    "a warning": "x = 1\nprint(x is 1)",
    "a set's order": "for n in {16, 8, 0, 32, 24}: print(n)",
    "a set that grows": "s = {14, 38, 0}\ns.add(7)\nprint(s)",
    "equal constants": "a, b = (10**9, 'x y'), (10**9, 'x y')\nprint(a is b, a[0] is b[0])",
    "an encoding": "# coding: latin-1\nprint(ascii('é'))",
    "a large script": "x = [" + "0," * 100_000 + "len]\nprint(len(x))",
}


def outcomes(result):
    return {(case.status, case.exit_code, case.stdout, case.stderr) for case in result.cases}


@pytest.mark.parametrize(
    ("cases", "memory_mb", "is_shared"), [(10, 64, True), (9, 64, False), (10, 63, False)]
)
def test_it_takes_ten_cases_and_room_to_compile(client, cases, memory_mb, is_shared):
    result = client.run(IS_SHARED, cases=[Case()] * cases, limits=Limits(memory_mb=memory_mb))

    assert outcomes(result) == {("ok", 0, f"{is_shared}\n", "")}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_many_cases_get_what_one_gets(client, script):
    one, many = client.run(script, cases=[Case()]), client.run(script, cases=MANY)

    assert one.cases[0].stdout or one.cases[0].stderr
    assert outcomes(many) == outcomes(one)


def test_a_cases_own_code_runs_in_place_of_the_jobs(client):
    result = client.run("print('job')", cases=[Case(code="print('own')"), *MANY])

    assert [case.stdout for case in result.cases] == ["own\n"] + ["job\n"] * 10


def test_a_final_expression_is_still_echoed(client):
    result = client.run(f"{IS_SHARED}\n6 * 7", cases=MANY, echo_last=True)

    assert outcomes(result) == {("ok", 0, "False\n42\n", "")}


def test_the_jobs_files_are_not_imported_to_compile_it(client):
    mark = "open('/tmp/ran', 'w')"
    files = {"warnings.py": mark, "_multibytecodec.py": mark}  # The encoding below needs that one.
    look = Case(code=f"{IS_SHARED}\nimport os; print(os.path.exists('/tmp/ran'))")

    result = client.run("# coding: big5\n", files=files, cases=[look, *MANY])

    assert result.cases[0].stdout == "True\nFalse\n"


def test_a_script_that_takes_too_much_memory_to_compile_costs_only_its_cases(client):
    cases = [Case(), *[Case(code="print('fine')")] * 10]

    result = client.run("x = [" + "a," * 500_000 + "]", cases=cases, limits=Limits(memory_mb=64))

    assert [case.status for case in result.cases] == ["memory_limit"] + ["ok"] * 10
    assert result.attempts == 1


def test_the_compile_has_the_jobs_memory_whatever_size_the_sandbox_had_before(fleet):
    # A compile step leaves it small for certain. A warm one has the size of an earlier job.
    (file := fleet.folder / "runtimes.toml").write_text(
        '[small]\nextends = "python"\ncompile = ["true"]\ncompile_limits = { memory_mb = 8 }'
    )
    fleet.start_worker(runtimes=file, warm=0)
    script = f"{IS_SHARED}\nif 0: [{'a,' * 25_000}]"

    result = fleet.client.run(script, runtime="small", cases=MANY)

    assert outcomes(result) == {("ok", 0, "True\n", "")}
    assert result.attempts == 1
