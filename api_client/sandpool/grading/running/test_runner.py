"""Runs one program against an assignment's tests."""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import ValidationError

from sandpool import Case, CaseResult, Checker, Job, Limits, RuntimeInfo
from sandpool.grading.assignments.model import AnyTest, Assignment, IoTest, Tree
from sandpool.grading.results import Outcome
from sandpool.grading.running import verdicts
from sandpool.grading.running.harness import FOLDER
from sandpool.grading.running.scheduling import Task
from sandpool.grading.running.state import State, key_of
from sandpool.grading.submissions.programs import Program
from sandpool.models.job import MAX_CASES

CONTAINER_LIMITS = {"memory_mb", "processes", "disk_mb", "output_bytes"}
_PYTEST_START_S = 1
"""pytest's own start is not charged to the student."""
_RERUN_PATIENCE = 4
"""The factor on the wall limit for a test that was still computing when that ran out."""


@cache
def harness() -> str:
    return files(__package__).joinpath("harness.py").read_text("utf-8")


def beside_harness(tree: Tree) -> dict[str, Any]:
    return {f"{FOLDER}/{path}": data.source for path, data in tree.items()}


def digests(tree: Tree) -> dict[str, str]:
    return {path: data.digest for path, data in tree.items()}


@dataclass
class Tally:
    run: int = 0
    reused: int = 0


class Tester:
    def __init__(
        self,
        assignment: Assignment,
        checker: Checker | None,
        runtimes: Mapping[str, RuntimeInfo],
        state: State,
    ) -> None:
        self._assignment = assignment
        self._checker = checker
        self._runtimes = runtimes
        self._state = state
        self._limits = assignment.config.model_dump(include=CONTAINER_LIMITS, exclude_none=True)
        suite = assignment.suite
        judge = [suite.framework, harness(), assignment.modules] if suite else _described(checker)
        shared = key_of(assignment.timeout_s, self._limits, judge)
        self._test_keys = [key_of(shared, _what_matters(test)) for test in assignment.tests]
        self.tally = Tally()

    def outcomes(self, program: Program) -> Task[list[Outcome]]:
        """One for each test. A job holds this program alone, and as many tests as it can."""
        own = key_of(program.runtime, program.code, _hashed(program.files))
        keys = [key_of(own, test_key) for test_key in self._test_keys]
        found = {at: known for at, key in enumerate(keys) if (known := self._recall(key))}
        pending = [at for at in range(len(keys)) if at not in found]
        self.tally.reused += len(found)
        self.tally.run += len(pending)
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

    def _recall(self, key: str) -> Outcome | None:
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
        proofs = [secrets.token_hex(16) for _ in tests]
        busy = any(verdicts.was_computing(timed_out[at]) for at in chosen if at in timed_out)
        result = yield self._job(program, tests, proofs, _RERUN_PATIENCE if busy else 1)
        if result.status != "ok":
            return dict.fromkeys(chosen, verdicts.of_job(result))
        outcomes = {}
        for at, test, case, proof in zip(chosen, tests, result.cases, proofs, strict=True):
            if case.status != "timeout":
                outcomes[at] = self._outcome(test, case, proof)
            elif at in timed_out:
                outcomes[at] = verdicts.of_stopped(case)
            else:
                timed_out[at] = case
        return outcomes

    def _outcome(self, test: AnyTest, case: CaseResult, proof: str) -> Outcome:
        if isinstance(test, IoTest):
            return verdicts.of_io_test(test, case, has_checker=self._checker is not None)
        return verdicts.of_unit_test(case, proof)

    def _job(
        self, program: Program, tests: Sequence[AnyTest], proofs: list[str], patience: int
    ) -> Job:
        suite = self._assignment.suite
        ceilings = self._runtimes[program.runtime].ceilings
        cpu_s = self._assignment.timeout_s
        cpu_s += _PYTEST_START_S if suite and suite.framework == "pytest" else 0
        wall_s = min((3 * cpu_s + 1) * patience, ceilings.timeout_s)
        prefix = f"{FOLDER}/" if suite else ""
        return Job(
            code=harness() if suite else program.code,
            runtime=program.runtime,
            files={prefix + path: data for path, data in program.files.items()},
            limits=Limits(cpu_s=cpu_s, timeout_s=wall_s, **self._limits),
            cases=[self._case(test, proof) for test, proof in zip(tests, proofs, strict=True)],
            priority="low",
            metadata={"purpose": "grade", "assignment": self._assignment.title[:200]},
        )

    def _case(self, test: AnyTest, proof: str) -> Case:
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
            "secret": proof,
        }
        return Case(stdin=json.dumps(request), files=beside_harness(test.files))


def _what_matters(test: AnyTest) -> list[object]:
    """Not its points or its name. Whether it is hidden does, as it sets what ran before it."""
    if isinstance(test, IoTest):
        data = [test.stdin.digest, test.expected.digest, test.args, test.checker_args]
        return [
            test.hidden,
            digests(test.files),
            *data,
            test.compare.model_dump(exclude_defaults=True),
        ]
    return [test.hidden, digests(test.files), test.file, test.id, test.position]


def _described(checker: Checker | None) -> object:
    return checker and [checker.runtime, checker.code, _hashed(checker.files)]


def _hashed(contents: Mapping[str, object]) -> dict[str, str]:
    return {p: hashlib.sha256(d).hexdigest() for p, d in contents.items() if isinstance(d, bytes)}
