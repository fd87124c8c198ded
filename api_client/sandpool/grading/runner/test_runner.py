"""Runs one program against an assignment's tests."""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import ValidationError

from sandpool import Case, CaseResult, Checker, Job, Limits, RuntimeInfo
from sandpool.grading.assignments.model import AnyTest, Assignment, IoTest, Tree
from sandpool.grading.results import Outcome
from sandpool.grading.runner import verdicts
from sandpool.grading.runner.harness import FOLDER
from sandpool.grading.runner.state import ResultCache, key_of
from sandpool.grading.runner.tasks import Task
from sandpool.grading.submissions.programs import Program
from sandpool.models.job import MAX_CASES

CONTAINER_LIMITS = {"memory_mb", "processes", "disk_mb", "output_bytes"}
_PYTEST_START_S = 1
"""pytest's own start is not charged to the student."""
_RETRY_WALL_FACTOR = 4
"""Multiplies the wall limit for the retry of a test that was computing when it timed out."""


@cache
def harness() -> str:
    """The text of harness.py. It is part of cache keys, so any edit reruns every unit test."""
    return files(__package__).joinpath("harness.py").read_text("utf-8")


def beside_harness(tree: Tree) -> dict[str, Any]:
    return {f"{FOLDER}/{path}": data.source for path, data in tree.items()}


def digests(tree: Tree) -> dict[str, str]:
    return {path: data.digest for path, data in tree.items()}


class TestRunner:
    """Builds a program's jobs and judges their results, skipping cached tests."""

    def __init__(
        self,
        assignment: Assignment,
        checker: Checker | None,
        runtimes: Mapping[str, RuntimeInfo],
        state: ResultCache,
    ) -> None:
        self._assignment = assignment
        self._checker = checker
        self._runtimes = runtimes
        self._state = state
        self._limits = assignment.config.model_dump(include=CONTAINER_LIMITS, exclude_none=True)
        suite = assignment.suite
        judge = [suite.framework, harness(), assignment.modules] if suite else _checker_key(checker)
        shared = key_of(assignment.timeout_s, self._limits, judge)
        self._test_keys = [key_of(shared, _key_parts(test)) for test in assignment.tests]
        self.tests_run = self.tests_reused = 0

    def outcomes(self, program: Program) -> Task[list[Outcome]]:
        """One outcome for each test. A job runs one program, on as many tests as fit."""
        own = key_of(program.runtime, program.code, _hashed(program.files))
        keys = [key_of(own, test_key) for test_key in self._test_keys]
        found = {at: known for at, key in enumerate(keys) if (known := self._cached(key))}
        pending = [at for at in range(len(keys)) if at not in found]
        self.tests_reused += len(found)
        self.tests_run += len(pending)
        timed_out: dict[int, CaseResult] = {}
        while pending:
            # Sorted, so that a visible test's second try never follows a hidden test in one job.
            chosen, pending = sorted(pending[:MAX_CASES]), pending[MAX_CASES:]
            outcomes = yield from self._run(program, chosen, timed_out)
            pending += [at for at in chosen if at not in outcomes]
            found |= outcomes
            final = {keys[at]: o for at, o in outcomes.items() if o.verdict != "fault"}
            self._state.put({k: o.model_dump(exclude_defaults=True) for k, o in final.items()})
        return [found[at] for at in range(len(keys))]

    def _cached(self, key: str) -> Outcome | None:
        stored = self._state.get(key)
        try:
            outcome = None if stored is None else Outcome.model_validate(stored)
        except ValidationError:
            return None
        return outcome if outcome and verdicts.is_trusted(outcome) else None

    def _run(
        self, program: Program, chosen: list[int], timed_out: dict[int, CaseResult]
    ) -> Task[dict[int, Outcome]]:
        """A test that first runs out of wall time goes into `timed_out`, for a second try."""
        tests = [self._assignment.tests[at] for at in chosen]
        case_secrets = [secrets.token_hex(16) for _ in tests]
        busy = any(verdicts.was_computing(timed_out[at]) for at in chosen if at in timed_out)
        result = yield self._job(program, tests, case_secrets, _RETRY_WALL_FACTOR if busy else 1)
        if result.status != "ok":
            return dict.fromkeys(chosen, verdicts.of_job(result))
        outcomes = {}
        for at, test, case, secret in zip(chosen, tests, result.cases, case_secrets, strict=True):
            if case.status != "timeout":
                outcomes[at] = self._outcome(test, case, secret)
            elif at in timed_out:
                outcomes[at] = verdicts.of_stopped(case)
            else:
                timed_out[at] = case
        return outcomes

    def _outcome(self, test: AnyTest, case: CaseResult, secret: str) -> Outcome:
        if isinstance(test, IoTest):
            return verdicts.of_io_test(test, case, has_checker=self._checker is not None)
        return verdicts.of_unit_test(case, secret)

    def _job(
        self, program: Program, tests: Sequence[AnyTest], case_secrets: list[str], wall_factor: int
    ) -> Job:
        suite = self._assignment.suite
        ceilings = self._runtimes[program.runtime].ceilings
        cpu_s = self._assignment.timeout_s
        cpu_s += _PYTEST_START_S if suite and suite.framework == "pytest" else 0
        wall_s = min((3 * cpu_s + 1) * wall_factor, ceilings.timeout_s)
        prefix = f"{FOLDER}/" if suite else ""
        return Job(
            code=harness() if suite else program.code,
            runtime=program.runtime,
            files={prefix + path: data for path, data in program.files.items()},
            limits=Limits(cpu_s=cpu_s, timeout_s=wall_s, **self._limits),
            cases=[
                self._case(test, secret) for test, secret in zip(tests, case_secrets, strict=True)
            ],
            priority="low",
            metadata={"purpose": "grade", "assignment": self._assignment.title[:200]},
        )

    def _case(self, test: AnyTest, secret: str) -> Case:
        if isinstance(test, IoTest):
            args = {"args": list(test.checker_args)}
            return Case(
                stdin=test.stdin.source,
                args=list(test.args),
                files={path: data.source for path, data in test.files.items()},
                expected=test.expected.source,
                compare=self._checker.model_copy(update=args) if self._checker else test.compare,
            )
        assert self._assignment.suite is not None
        request = {
            "framework": self._assignment.suite.framework,
            "modules": self._assignment.modules,
            "file": test.file,
            "id": test.id,
            "position": test.position,
            "secret": secret,
        }
        return Case(stdin=json.dumps(request), files=beside_harness(test.files))


def _key_parts(test: AnyTest) -> list[object]:
    """What a result depends on: not points or name, but `hidden`, which sets the run order."""
    if isinstance(test, IoTest):
        data = [test.stdin.digest, test.expected.digest, test.args, test.checker_args]
        return [
            test.hidden,
            digests(test.files),
            *data,
            test.compare.model_dump(exclude_defaults=True),
        ]
    return [test.hidden, digests(test.files), test.file, test.id, test.position]


def _checker_key(checker: Checker | None) -> object:
    return checker and [checker.runtime, checker.code, _hashed(checker.files)]


def _hashed(contents: Mapping[str, object]) -> dict[str, str]:
    return {p: hashlib.sha256(d).hexdigest() for p, d in contents.items() if isinstance(d, bytes)}
