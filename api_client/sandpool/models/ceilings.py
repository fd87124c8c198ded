"""The quotas that are ceilings: each refuses a value that is given, and lowers a default."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, get_args

from sandpool.errors import OverCeiling
from sandpool.models.case import Checker
from sandpool.models.job import Job, Priority
from sandpool.models.limits import Limits
from sandpool.models.owner import Quotas
from sandpool.models.runtime import RuntimeInfo

_Number = TypeVar("_Number", int, float)
_QUOTA_OF_LIMIT = {"memory_mb": "max_memory_mb", "timeout_s": "max_timeout_s"}
_HIGHEST_FIRST: tuple[Priority, ...] = get_args(Priority)


def capped(default: _Number, ceiling: _Number | None) -> _Number:
    """The default, or the ceiling if that is lower."""
    return default if ceiling is None else min(default, ceiling)


def lowered(limits: Mapping[str, float | None], quotas: Quotas) -> dict[str, float]:
    """The ceiling of each of these limits that is above it."""
    ceilings = {name: getattr(quotas, quota) for name, quota in _QUOTA_OF_LIMIT.items()}
    return {name: top for name, top in ceilings.items() if top and (limits.get(name) or 0) > top}


def priority_of(job: Job, max_priority: Priority | None) -> Priority:
    return max(job.priority, max_priority or "high", key=_HIGHEST_FIRST.index)


def runtimes_within(runtimes: Mapping[str, RuntimeInfo], quotas: Quotas) -> dict[str, RuntimeInfo]:
    """The runtimes that the owner may use, with its own defaults and ceilings."""

    def within(limits: Limits) -> Limits:
        return limits.model_copy(update=lowered(limits.__dict__, quotas))

    return {
        name: info.model_copy(
            update={"limits": within(info.limits), "ceilings": within(info.ceilings)}
        )
        for name, info in runtimes.items()
        if quotas.runtimes is None or name in quotas.runtimes
    }


def check_jobs(jobs: Sequence[Job], quotas: Quotas) -> None:
    """Raise `OverCeiling` if a job, one of its cases or a checker asks for too much."""
    for index, job in enumerate(jobs):
        where = f"jobs[{index}]: " if len(jobs) > 1 else ""
        check_program(job.runtime, job.limits, quotas, where)
        is_too_high = priority_of(job, quotas.max_priority) != job.priority
        if is_too_high and "priority" in job.model_fields_set:
            raise _over(f"{where}priority", job.priority, "max_priority", quotas)
        for number, case in enumerate(job.cases):
            if case.limits.model_fields_set:
                check_limits(case.limits, quotas, f"{where}cases[{number}]: ")
            if isinstance(checker := case.compare, Checker):
                place = f"{where}cases[{number}]: compare: "
                check_program(checker.runtime, checker.limits, quotas, place)


def check_program(runtime: str, limits: Limits, quotas: Quotas, where: str = "") -> None:
    if quotas.runtimes is not None and runtime not in quotas.runtimes:
        raise OverCeiling(
            f"{where}The owner's quota `runtimes` does not allow {runtime[:64]!r}; choose from "
            f"{', '.join(quotas.runtimes)}, or ask the operator to add it.",
            "runtimes",
        )
    check_limits(limits, quotas, where)


def check_limits(limits: Limits, quotas: Quotas, where: str = "") -> None:
    for name in lowered(limits.__dict__, quotas):
        if name in limits.model_fields_set:
            value = getattr(limits, name)
            raise _over(f"{where}limits.{name}", value, _QUOTA_OF_LIMIT[name], quotas)


def lifetime_of(asked_s: float | None, quotas: Quotas) -> float | None:
    """A session's lifetime, which is the longest allowed unless one is asked for."""
    if asked_s and asked_s > capped(asked_s, quotas.max_session_s):
        raise _over("lifetime_s", asked_s, "max_session_s", quotas)
    return asked_s or quotas.max_session_s


def _over(what: str, value: float | str, quota: str, quotas: Quotas) -> OverCeiling:
    given, most = (str(each).removesuffix(".0") for each in (value, getattr(quotas, quota)))
    return OverCeiling(
        f"{what} is {given}, over the owner's quota `{quota}` of {most}; lower it, leave it out, "
        "or ask the operator to raise the quota.",
        quota,
    )
