"""Turns the result of a job or a case into a test's outcome."""

from typing import Any

from sandpool import CaseResult, Result
from sandpool.formatting import MIB
from sandpool.grading.assignments.model import IoTest
from sandpool.grading.results import Outcome, Verdict
from sandpool.grading.runner.diffs import diff
from sandpool.grading.runner.state import json_object
from sandpool.grading.text import head, one_line, tail

_STOPPED: dict[str, Verdict] = {
    "error": "error",
    "timeout": "timeout",
    "cpu_limit": "timeout",
    "memory_limit": "memory_limit",
    "output_limit": "output_limit",
}
_ASLEEP_BELOW_SHARE = 0.02
"""A program that used the CPU for less than this share of its wall time was sleeping."""
_UNMEASURED_TIMEOUT = "Ran out of time twice without using its CPU time. Does it sleep or wait?"
"""Version 0.1.0 could store this for a program starved of CPU, so such a test runs again."""


def of_job(result: Result) -> Outcome:
    """The outcome of every test in a job that ended without case results."""
    # A compiler that ran out of wall time may only have been on a busy machine.
    if result.status == "compile_error" and "timeout" not in result.limits_hit:
        detail = head(result.stderr, 40, 4000)
        return Outcome(verdict="compile_error", message=result.message, detail=detail)
    return Outcome(verdict="fault", message=result.message or f"The job was {result.status}.")


def of_io_test(test: IoTest, case: CaseResult, *, has_checker: bool) -> Outcome:
    if case.passed:
        return Outcome(verdict="passed", cpu_s=case.cpu_s)
    if case.status != "ok":
        return of_stopped(case)
    message = " ".join(filter(None, [case.message, head(case.feedback, 10, 1000)]))
    return Outcome(
        verdict="wrong",
        message=message,
        # Where a checker judges, the answer file need not be the only right output, nor public.
        diff="" if has_checker else _diff(test, case),
        detail=_printed(case.stdout) if has_checker else tail(case.stderr, 10, 1000),
        checker_notes=head(case.checker_notes, 20, 2000),
        cpu_s=case.cpu_s,
    )


def of_unit_test(case: CaseResult, secret: str) -> Outcome:
    """Only the secret proves a pass, since the student can forge the rest of the answer."""
    answer = answer_of(case)
    if case.status == "ok" and answer.get("secret") == secret:
        return Outcome(verdict="passed", cpu_s=case.cpu_s)
    if case.status != "ok" and case.exit_code is None:
        return of_stopped(case)
    verdict = answer.get("verdict")
    if verdict not in ("wrong", "error", "memory_limit"):
        early = Outcome(verdict="error", message="The program exited before the test had finished.")
        return early if case.status in ("ok", "error") else of_stopped(case)
    parts = [tail(str(answer.get("detail", "")), 40, 4000), _printed(case.stderr)]
    return Outcome(
        verdict=verdict,
        message=one_line(str(answer.get("message", ""))[:300]),
        detail="\n\n".join(filter(None, parts)),
        cpu_s=case.cpu_s,
    )


def was_computing(case: CaseResult) -> bool:
    return case.cpu_s >= _ASLEEP_BELOW_SHARE * (case.wall_s - case.stalled_s)


def is_trusted(stored: Outcome) -> bool:
    """Whether a stored outcome may be used again."""
    return stored.message != _UNMEASURED_TIMEOUT


def answer_of(case: CaseResult) -> dict[str, Any]:
    """The harness's line of JSON."""
    return json_object(case.stdout.rstrip().rpartition("\n")[2])


def of_stopped(case: CaseResult) -> Outcome:
    """The outcome of a case that crashed or hit a limit."""
    message = case.message
    if case.status == "cpu_limit":
        message = "Used up its CPU time. Is there an endless loop?"
    elif case.status == "timeout":
        message = "Ran out of wall time twice, with CPU time to spare. Does it sleep or wait?"
    return Outcome(
        verdict=_STOPPED.get(case.status, "fault"),
        message=message,
        detail=tail(case.stderr, 20, 2000),
        checker_notes=head(case.checker_notes, 20, 2000),
        cpu_s=case.cpu_s,
    )


def _printed(text: str) -> str:
    return f"The program printed:\n{head(text, 15, 1000)}" if text.strip() else ""


def _diff(test: IoTest, case: CaseResult) -> str:
    most_bytes = len(case.stdout_bytes) if case.stdout_truncated else len(case.stdout_bytes) + MIB
    expected = test.expected.read(most_bytes).decode(errors="replace")
    return diff(expected, case.stdout, test.compare)
