"""Decides whether a case's output is right. Nothing of this happens in the program's container."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from sandpool.compare import ByteSource
from sandpool.formatting import KIB, MIB
from sandpool.models.result import Stream
from sandpool.store.records import CaseSpec, Content
from sandpool_worker.execution.comparison import FileData, difference_in_turns
from sandpool_worker.execution.context import JobContext, KeepsFiles, Stoppable
from sandpool_worker.execution.prepared import PreparedProgram, Stopped
from sandpool_worker.execution.program import Program
from sandpool_worker.sandbox.interface import LazyBytes, StepOutcome

_ACCEPTED, _REJECTED = 42, 43
_INPUT, _ANSWER, _FEEDBACK = ".judged/input", ".judged/answer", ".judged/feedback/"
_NOTE_BYTES = 8 * KIB


@dataclass(frozen=True)
class Judgement:
    passed: bool | None
    """None if the checker failed."""
    message: str = ""
    feedback: str = ""
    checker_notes: str = ""


class UncutOutput(KeepsFiles):
    """Keeps all of stdout. Only what is past the cap goes to a temporary file."""

    def __init__(self, context: JobContext, cleanup: ExitStack) -> None:
        super().__init__(context)
        self._cleanup = cleanup
        self._start = bytearray()
        self._spill: IO[bytes] | None = None

    def on_output(self, stream: Stream, offset: int, data: bytes) -> None:
        if stream == "stdout":
            self._start += data

    def on_excess(self, stream: Stream, data: bytes) -> None:
        if stream == "stdout":
            if self._spill is None:
                self._spill = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._spill.write(self._start)
            self._spill.write(data)

    def whole(self) -> ByteSource:
        if self._spill is None:
            return self._start
        self._spill.flush()
        return FileData(self._spill)


class _Notes(Stoppable):
    def __init__(self, context: JobContext) -> None:
        super().__init__(context)
        self.texts: dict[str, str] = {}

    def on_file(self, path: str, chunks: Iterator[bytes]) -> None:
        if path.startswith(_FEEDBACK):
            start = next(chunks, b"")[:_NOTE_BYTES]
            self.texts[path.removeprefix(_FEEDBACK)] = start.decode(errors="replace")


class Judge:
    """Has at most one checker's sandbox open, so that a job stays within its slot."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._current: tuple[int, PreparedProgram] | None = None
        self._broken: dict[int, Judgement] = {}

    def judge(self, case: CaseSpec, output: ByteSource) -> Judgement:
        if case.checker is not None:
            return self._broken.get(case.checker) or self._ask_checker(case.checker, case, output)
        with ExitStack() as cleanup:
            expected = self._open(case.expected or Content(), cleanup)
            problem = difference_in_turns(output, expected, case.compare, self._check_stop)
        return Judgement(problem is None, problem or "")

    def _check_stop(self) -> None:
        if self._context.attempt.stop_reason:
            raise Stopped

    def _open(self, content: Content, cleanup: ExitStack) -> ByteSource:
        if not content.blob_bytes:
            return content.data
        blob = cleanup.enter_context(self._context.storage.open(content))
        try:
            return FileData(blob)
        except io.UnsupportedOperation:  # It is in a bucket.
            copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while piece := blob.read(MIB):
            self._check_stop()
            copy.write(piece)
        copy.flush()
        return FileData(copy)

    def _ask_checker(self, index: int, case: CaseSpec, output: ByteSource) -> Judgement:
        if self._current is None or self._current[0] != index:
            if self._current:
                self._current[1].close()
            program = Program(self._context, self._context.checkers[index])
            self._current = index, PreparedProgram(self._context, program)
            if failure := self._current[1].prepare():
                self._broken[index] = _checker_failure(failure)
                return self._broken[index]
        bench, storage, notes = self._current[1], self._context.storage, _Notes(self._context)
        given = {_INPUT: case.stdin, _ANSWER: case.expected or Content()}
        args = [_INPUT, _ANSWER, _FEEDBACK, *case.checker_args]
        step = replace(
            bench.program.run_step(args, bench.program.limits, buffered=True),
            # The empty file is what makes the folder.
            files=storage.sources({**given, f"{_FEEDBACK}.keep": Content()}),
            stdin=LazyBytes(len(output), partial(_slices, output)),
        )
        return _judgement(bench.clean_sandbox().run(step, notes), notes.texts)


def _judgement(outcome: StepOutcome, texts: dict[str, str]) -> Judgement:
    ending = outcome.exit_info
    if ending.status == "cancelled":
        raise Stopped
    if ending.status != "error" or ending.exit_code not in (_ACCEPTED, _REJECTED):
        return _checker_failure(outcome)
    return Judgement(
        passed=ending.exit_code == _ACCEPTED,
        message="The checker rejected the output." if ending.exit_code == _REJECTED else "",
        feedback=texts.get("teammessage.txt", ""),
        checker_notes=texts.get("judgemessage.txt", ""),
    )


def _checker_failure(outcome: StepOutcome) -> Judgement:
    return Judgement(
        passed=None,
        message=(
            f"The checker failed: it must exit with {_ACCEPTED} or {_REJECTED}. "
            f"{outcome.exit_info.message or 'Exited with code 0.'} See checker_notes."
        ),
        checker_notes=outcome.stderr[-_NOTE_BYTES:].decode(errors="replace"),
    )


def _slices(data: ByteSource) -> Iterator[bytes]:
    return (bytes(data[start : start + MIB]) for start in range(0, len(data), MIB))
