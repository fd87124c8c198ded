"""Packs samples into jobs for the harness, and turns its reports into verdicts."""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Self

from sandpool import Case, CaseResult, Job, Limits, RuntimeInfo
from sandpool.evals.errors import InvalidEval
from sandpool.evals.harness import REPORT_LOST
from sandpool.evals.problems import encode
from sandpool.evals.reports import PASSED, TIMED_OUT
from sandpool.evals.samples import Sample

SAMPLES_PER_JOB = 200
_MIN_BATCH_SIZE = 100
"""Starting a container costs about a quarter as much as running this many samples."""
_SECOND_TRY_WALL_FACTOR = 6
_OUTPUT_BYTES = 32 * 1024
"""Enough for the harness's report. What a sample prints is discarded."""
_NOT_PERMITTED = "failed: [Errno 1] "


@dataclass(frozen=True)
class Conditions:
    """The runtime and limits: everything but the program that a verdict depends on."""

    runtime: str
    cpu_s: float
    memory_mb: int
    longest_wall_s: float

    @classmethod
    def choose(
        cls, runtimes: Mapping[str, RuntimeInfo], name: str, cpu_s: float, memory_mb: int | None
    ) -> Self:
        pythons = {key: each for key, each in runtimes.items() if each.source.endswith(".py")}
        if name not in pythons:
            raise InvalidEval(
                f"There is no Python runtime {name!r}; choose --runtime from {', '.join(pythons)}."
            )
        defaults, ceilings = pythons[name].limits, pythons[name].ceilings
        most_s = min((ceilings.timeout_s - 1) / 3, ceilings.cpu_s or math.inf)
        if cpu_s > most_s:
            raise InvalidEval(
                f"A timeout of {cpu_s:g} s is more than runtime {name!r} allows; "
                f"give --timeout {math.floor(most_s * 10) / 10:g} or less."
            )
        if memory_mb is not None and memory_mb > ceilings.memory_mb:
            raise InvalidEval(
                f"{memory_mb} MB is more than runtime {name!r} allows; "
                f"give --memory-mb {ceilings.memory_mb} or less."
            )
        return cls(name, float(cpu_s), memory_mb or defaults.memory_mb, ceilings.timeout_s)

    def limits(self, *, second_try: bool) -> Limits:
        wall_s = (3 * self.cpu_s + 1) * (_SECOND_TRY_WALL_FACTOR if second_try else 1)
        return Limits(
            cpu_s=self.cpu_s,
            timeout_s=min(wall_s, self.longest_wall_s),
            memory_mb=self.memory_mb,
            output_bytes=_OUTPUT_BYTES,
        )


class SampleBatch:
    """The samples of one job.

    Only a second try is `watched`, since the watcher's fork costs as much as a usual sample does.
    """

    def __init__(
        self, samples: Sequence[Sample], conditions: Conditions, *, watched: bool = False
    ) -> None:
        self.watched = watched
        self.unanswered = {str(each.index): (each, secrets.token_hex(16)) for each in samples}
        """The sample and secret of each case that has no result yet, by the case's name."""
        self.job = Job(
            code=_source("watcher.py" if watched else "harness.py"),
            files={"harness.py": _source("harness.py")} if watched else {},
            runtime=conditions.runtime,
            limits=conditions.limits(second_try=watched),
            cases=[_case(name, *each) for name, each in self.unanswered.items()],
            priority="low",
            idempotency_key=f"eval-{secrets.token_hex(16)}",
            metadata={"purpose": "eval"},
        )


def batch_size(samples_left: int, samples_in_all: int, slots: int) -> int:
    """The samples for the next job. Jobs shrink towards the end, to keep every slot busy."""
    smallest = min(_MIN_BATCH_SIZE, samples_in_all // slots)
    size = max(1, smallest, min(SAMPLES_PER_JOB, math.ceil(samples_left / slots)))
    takes_the_rest = samples_left < min(size + smallest / 2, SAMPLES_PER_JOB)
    return samples_left if takes_the_rest else size


def _case(name: str, sample: Sample, secret: str) -> Case:
    # Tests can be megabytes. As a file of their own they are stored once for all their samples.
    stdin = b"%b\n%b%b" % (
        secret.encode(),
        sample.problem.head,
        encode(sample.fields["completion"]),
    )
    return Case(name=name, stdin=stdin, files={"tests": sample.problem.tail})


@cache
def _source(name: str) -> str:
    return files("sandpool.evals").joinpath(name).read_text("utf-8")


@dataclass(frozen=True)
class Unscored:
    """No verdict, because of a fault in sandpool."""

    reason: str


class Undecided:
    """No verdict from the first try, so the sample runs again under watcher.py.

    It ran out of wall time before CPU time, closed or flooded the report's descriptor, or got
    EPERM, which `os.setpgrp` gives a session leader. The second try also has more wall time.
    """


def verdict_of(case: CaseResult, secret: str, *, watched: bool) -> str | Unscored | Undecided:
    """A verdict is a `result` of the reference harness: passed, timed out, or failed: MESSAGE."""
    if case.status in ("failed", "cancelled"):
        return Unscored(case.message or f"Its case ended as {case.status}.")
    if case.status == "cpu_limit":
        return TIMED_OUT
    report = _report(case.stdout_bytes, secret.encode())
    if not watched and report.startswith(_NOT_PERMITTED):
        return Undecided()
    if report == PASSED or report.startswith("failed: "):
        return report
    started = case.stdout_bytes.startswith(b"started\n")
    if case.status == "timeout":  # Time spent waiting for a CPU does not count towards it.
        if not watched:
            return Undecided()
        return TIMED_OUT if started else Unscored(f"The harness did not start. {case.message}")
    lost_its_sandbox = case.exit_code is None and case.signal is None
    if not started and not lost_its_sandbox:
        last_line = case.stderr.strip().rpartition("\n")[2][:200]
        return Unscored(f"The harness did not start. {case.message} {last_line}".strip())
    if watched:
        exited = report.removeprefix("exited: ")
        code = int(exited) if exited.removeprefix("-").isdecimal() and len(exited) < 5 else None
    elif case.exit_code == REPORT_LOST or case.stdout_truncated:
        return Undecided()
    else:
        code = -case.signal if case.signal else case.exit_code
    return f"failed: {_early_end(case, code)}"


def _report(stdout: bytes, secret: bytes) -> str:
    parts = stdout.split(secret)
    try:
        return parts[1].decode(errors="surrogatepass") if len(parts) == 3 else ""
    except UnicodeDecodeError:
        return ""


def _early_end(case: CaseResult, code: int | None) -> str:
    if "memory" in case.limits_hit:
        return "ran out of memory"
    if code is None:
        return f"stopped its harness. {case.message}".strip()
    if code < 0:
        return f"killed by signal {-code} before its tests ended"
    return f"exited with code {code} before its tests ended"
