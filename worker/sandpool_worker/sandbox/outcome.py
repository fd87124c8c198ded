"""Works out why a step ended, from the measured cause and never from its exit code alone."""

from typing import NamedTuple

from sandpool.formatting import size_text
from sandpool.models.limits import Limits
from sandpool.models.result import ExitInfo, FinalStatus, LimitName
from sandpool_worker.sandbox.file_collector import FileCollector
from sandpool_worker.sandbox.step_monitor import StepMonitor, flood_bytes

_STOPPED_BY: dict[LimitName, FinalStatus] = {
    "output": "output_limit",
    "cpu": "cpu_limit",
    "timeout": "timeout",
    "memory": "memory_limit",
}
# The container's kernel is Linux, whatever the worker's is.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_SIGNALS |= {2: "SIGINT", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 31: "SIGSYS"}


class SandboxCrash(NamedTuple):
    """A broken channel for which the program is to blame."""

    reason: str
    out_of_memory: bool


def describe_exit(run: StepMonitor, files: FileCollector, crash: SandboxCrash | None) -> ExitInfo:
    step, exit = run.step, run.exit
    reached = _limits_reached(run, crash)
    status = _status(run, reached, crash)
    notes = [_host_fault(run) if status == "failed" else _cause(status, run, crash)]
    notes += [_limit_note(name, step.limits) for name in reached if _STOPPED_BY.get(name) != status]
    if files.omitted_count:
        notes.append(f"Left out of the result's files: {files.omitted_count}; see files_omitted.")
    crash_is_the_cause = status == "error" and not exit
    if crash and not crash_is_the_cause and (exit or step.collect):
        notes.append(f"Files may be missing, since the sandbox failed afterwards: {crash.reason}.")
    return ExitInfo(
        status=status,
        exit_code=exit.exit_code if exit else None,
        signal=exit.signal if exit else None,
        message=" ".join(filter(None, notes)),
        limits_hit=reached,
        stdout_truncated=run.captures["stdout"].truncated,
        stderr_truncated=run.captures["stderr"].truncated,
        wall_s=round(exit.wall_s if exit else run.elapsed_s, 4),
        stalled_s=round(run.notice.stalled_s, 3),
        cpu_s=round(exit.cpu_s, 4) if exit else 0,
        peak_memory_mb=round(exit.peak_kb / 1024, 1) if exit else 0,
        files_omitted=files.omitted,
        state_lost=bool(step.call and exit and exit.state_lost),
    )


def _limits_reached(run: StepMonitor, crash: SandboxCrash | None) -> list[LimitName]:
    exit, cpu_s = run.exit, run.step.limits.cpu_s
    # A full managed heap, or a large temporary file that is gone again, shows only in stderr.
    stderr_tail = run.captures["stderr"].tail if exit and exit.exit_code != 0 else b""
    heap_full = any(text.encode() in stderr_tail for text in run.step.out_of_memory)
    out_of_memory = exit and (exit.memory_kills or exit.stopped_for == "memory")
    reached: dict[LimitName, object] = {
        "timeout": exit.stopped_for == "timeout" if exit else run.stopped_for == "timeout",
        "cpu": exit and cpu_s and (exit.stopped_for == "cpu" or exit.cpu_s > cpu_s),
        "memory": out_of_memory or heap_full or (crash and crash.out_of_memory),
        "output": any(capture.truncated for capture in run.captures.values()),
        "processes": exit and exit.refused_forks,
        "disk": (exit and exit.disk_full) or b"No space left on device" in stderr_tail,
    }
    return [name for name, hit in reached.items() if hit]


def _status(run: StepMonitor, reached: list[LimitName], crash: SandboxCrash | None) -> FinalStatus:
    # The program may have ended before the worker's request reached it.
    if run.stopped_for == "cancel" and (run.exit is None or run.exit.stopped_for == "request"):
        return "cancelled"
    # Judged by the amount printed, since the program may have ended before the kill.
    if any(capture.flooded for capture in run.captures.values()):
        return "output_limit"
    if _host_fault(run):
        return "failed"
    for name in ("cpu", "timeout"):
        if name in reached:
            return _STOPPED_BY[name]
    if run.exit and run.exit.exit_code == 0 and not crash:
        return "ok"
    return "memory_limit" if "memory" in reached else "error"


def _host_fault(run: StepMonitor) -> str:
    """The message for a fault of the host's that spoiled the run, or else nothing."""
    if run.exit and run.exit.host_memory_kills:
        return (
            "The worker's host ran out of memory and killed a process that was within its limit; "
            "lower SANDPOOL_WORKER_MEMORY_MB there, or give the host more memory."
        )
    if run.exit and run.exit.stopped_for == "stall":
        return (
            "The worker was too busy to give the program its time; lower the load on its host, or "
            "SANDPOOL_SLOTS."
        )
    return ""


def _cause(status: FinalStatus, run: StepMonitor, crash: SandboxCrash | None) -> str:
    limits = run.step.limits
    if status != "error":
        return {
            "cancelled": "The job was cancelled.",
            "timeout": f"Stopped after {limits.timeout_s:g} s of wall time (timeout_s).",
            "cpu_limit": f"Used more than {limits.cpu_s or 0:g} s of CPU time (cpu_s).",
            "memory_limit": f"Ran out of its {limits.memory_mb} MB of memory (memory_mb).",
            "output_limit": (
                f"Stopped for printing over {size_text(flood_bytes(run.step))}; the "
                f"first {size_text(limits.output_bytes)} are kept (output_bytes)."
            ),
        }.get(status, "")
    if run.exit is None:
        reason = crash.reason if crash else "it ended"
        if run.step.call and run.step.call.kind == "exec":
            return f"The command's end is unknown: {reason}."
        return f"The program brought down its sandbox: {reason}."
    if number := run.exit.signal:
        name = f" ({_SIGNALS[number]})" if number in _SIGNALS else ""
        return f"Killed by signal {number}{name}."
    return f"Exited with code {run.exit.exit_code}."


def _limit_note(name: LimitName, limits: Limits) -> str:
    return {
        "memory": f"A process was killed at the limit of {limits.memory_mb} MB (memory_mb).",
        "output": f"Output was cut at {size_text(limits.output_bytes)} (output_bytes).",
        "processes": f"Reached the limit of {limits.processes} processes and threads (processes).",
        "disk": f"Filled its {limits.disk_mb} MB of disk, or ran out of file slots (disk_mb).",
    }.get(name, "")
