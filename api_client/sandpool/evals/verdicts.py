"""Turns what the harness reported, and how its run ended, into a sample's verdict."""

from dataclasses import dataclass

from sandpool import CaseResult
from sandpool.evals.harness import REPORT_LOST

PASSED = "passed"
TIMED_OUT = "timed out"
_NOT_PERMITTED = "failed: [Errno 1] "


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
