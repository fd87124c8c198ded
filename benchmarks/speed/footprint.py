"""What a worker holds: idle, over many jobs, and as a job's input grows."""

import random
import time
from collections.abc import Callable, Iterator
from itertools import count
from statistics import median

from benchmarks import machine
from benchmarks.speed.lab import Lab, Row, ms, settle, timed, times
from benchmarks.speed.programs import SMALL, SMALL_ANSWER, check
from sandpool import Case, Client, Limits

_MIB = 2**20
_IDLE_S = 30
_SEEDS = count()
_REVERSES = """
import pathlib
for path in pathlib.Path().glob("*.in"):
    path.with_suffix("").write_bytes(path.read_bytes()[::-1])
"""


def idle(lab: Lab) -> Iterator[Row]:
    pid, seconds = lab.site.workers[0].pid, lab.rounds(_IDLE_S)
    check(lab.client.run(SMALL).stdout, SMALL_ANSWER)
    settle()
    before_s = machine.cpu_s(pid)
    time.sleep(seconds)
    share, held_mb = (machine.cpu_s(pid) - before_s) / seconds, machine.memory_mb(pid)
    figures = f"{share:.1%} of a core, {held_mb:.0f} MB"
    yield Row("An idle worker", figures, target="2%, 150 MB", met=share < 0.02 and held_mb < 150)


def many_jobs(lab: Lab) -> Iterator[Row]:
    pid, fifth, held_mb = lab.site.workers[0].pid, lab.rounds(1000), []
    for _ in range(5):
        check({result.stdout for result in lab.client.map([SMALL] * fifth)}, {SMALL_ANSWER})
        held_mb.append(machine.memory_mb(pid))
    yield Row(
        f"The worker's memory after each {fifth:,} of {5 * fifth:,} jobs",
        ", ".join(f"{each:.1f}" for each in held_mb) + " MB",
        target="within 5%",
        met=max(held_mb) < 1.05 * held_mb[0],
    )


def _fresh_bytes(size: int) -> bytes:
    """The blob store would not write the same content twice."""
    return random.Random(next(_SEEDS)).randbytes(size)


def _stdin(client: Client, mib: int) -> Callable[[], None]:
    data, code = _fresh_bytes(mib * _MIB), "import sys; print(len(sys.stdin.buffer.read()))"
    return lambda: check(client.run(code, stdin=data).stdout, f"{len(data)}\n")


def _output(client: Client, mib: int) -> Callable[[], None]:
    line, limits = f"{next(_SEEDS):01023}\n", Limits(output_bytes=mib * _MIB)
    code = f"for _ in range({mib * 1024}): print({line!r}, end='')"
    return lambda: check(client.run(code, limits=limits).stdout, line * mib * 1024)


def _files(client: Client, number: int) -> Callable[[], None]:
    files = {f"{n}.in": _fresh_bytes(20_000) for n in range(number)}

    def run() -> None:
        made = client.run(_REVERSES, files=files).files
        check({f"{name}.in": file.read()[::-1] for name, file in made.items()}, files)

    return run


def _cases(client: Client, number: int) -> Callable[[], None]:
    cases = [Case(stdin=f"{n}\n", expected=f"{2 * n}\n") for n in range(number)]

    def run() -> None:
        result = client.run("print(2 * int(input()))", cases=cases)
        check([case.passed for case in result.cases], [True] * number)

    return run


def _measure(pid: int, work: Callable[[], None]) -> tuple[float, float]:
    """Its seconds, and how far the worker's memory rose meanwhile."""
    settle()
    machine.forget_peak(pid)
    before_mb = machine.memory_mb(pid)
    return timed(work), machine.memory_mb(pid, peak=True) - before_mb


def growth(lab: Lab) -> Iterator[Row]:
    pid = lab.site.workers[0].pid
    kinds = [
        (_stdin, 1, "MiB of standard input"),
        (_output, 1, "MiB of output"),
        (_files, 50, "files of 20 kB, in and out"),
        (_cases, 100, "cases"),
    ]
    for prepare, usual, unit in kinds:
        sizes = [usual, 10 * usual] * lab.rounds(3)  # In turns, so that drift touches both.
        runs = [_measure(pid, prepare(lab.client, size)) for size in sizes]
        seconds = [median(each for each, _ in runs[first::2]) for first in (0, 1)]
        further_mb = [max(each for _, each in runs[first::2]) for first in (0, 1)]
        ratio = seconds[1] / seconds[0]
        yield Row(
            f"{usual:,}, then {10 * usual:,} {unit}",
            f"{ms(seconds[0])}, then {ms(seconds[1])}; "
            f"the worker grows by {further_mb[0]:.0f} MB, then {further_mb[1]:.0f} MB",
            ratio=f"{times(ratio)} as long",
            target="at most 12\N{MULTIPLICATION SIGN}",
            met=ratio <= 12 and further_mb[1] <= 12 * max(1, further_mb[0]),
        )
