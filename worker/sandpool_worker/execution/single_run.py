"""Runs a job without cases, and streams its output."""

from dataclasses import replace

from sandpool.models.result import Stream
from sandpool.store.output import Chunk
from sandpool.store.records import StoredRun
from sandpool_worker.execution.context import JobContext, JobObserver
from sandpool_worker.execution.meter import MeteredSandbox, OutOfTime
from sandpool_worker.execution.program import Program


class _LiveOutput(JobObserver):
    def on_output(self, stream: Stream, offset: int, data: bytes) -> None:
        self._context.attempt.output.add(Chunk(stream, offset, data))


def run_once(context: JobContext) -> StoredRun:
    spec, storage = context.spec, context.storage
    program = Program(context, spec)
    sandbox = MeteredSandbox(context.open_sandbox(spec), context.meter)
    files = program.files
    if program.runtime.compile:
        try:
            failure = program.compile(sandbox, files)
        except OutOfTime:
            failure = context.meter.out_of_time  # Without the compiler's output.
        if failure:
            return storage.record(failure)
        files = {}
    # Unbuffered, so that a kill loses nothing that was printed.
    step = program.run_step(spec.args, program.limits, buffered=False)
    step = replace(step, files=files, stdin=storage.prefetch(storage.source(spec.stdin)))
    try:
        return storage.record(sandbox.run(step, _LiveOutput(context)))
    except OutOfTime as error:
        return storage.record(error.outcome)
