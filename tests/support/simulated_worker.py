"""A worker's real runner on the test's store, with sandboxes that only let simulated time pass."""

import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from sandpool.models.result import ExitInfo
from sandpool.runtimes import load_runtimes
from sandpool.store.queues import queue_names
from sandpool_worker.admission import Capacity
from sandpool_worker.attempts import Attempts
from sandpool_worker.metrics import Metrics
from sandpool_worker.output_stream import OutputSender
from sandpool_worker.runner import Runner
from sandpool_worker.sandbox.interface import StepOutcome
from sandpool_worker.stint import Stint

RUNTIMES = load_runtimes()


def does(**actions):
    """The input of a simulated program: `s`, `stalled_s`, `prints`, `times`, `file` and `exit`."""
    return json.dumps(actions)


class SimulatedWorker:
    """One slot. `steps` has "compile", "check" or the input of each step that it has run."""

    def __init__(self, store, name="worker", compile_s=0.0, memory_mb=8192):
        self.steps = []
        self.after_step = lambda: None
        self.capacity = Capacity(1, memory_mb)
        self._store, self._compile_s, self._now = store, compile_s, 0.0
        redis = store.client._connection
        self.attempts = Attempts(redis, OutputSender(redis))
        health = SimpleNamespace(blob_problem=None, can_run=lambda _: True)
        health.permanent_failure = health.want = health.suspect = _nothing
        sandbox = SimpleNamespace(run=self._run, was_warm=True, reset=lambda: True)
        sandbox.preload = sandbox.save = sandbox.close = _nothing
        provider = SimpleNamespace(open=lambda *_: sandbox, overhead_mb=lambda _: 32)
        parts = provider, self.capacity, health, self.attempts, Metrics([])
        self._runner = Runner(name, redis, store.blob_dir, RUNTIMES, *parts)

    def drained(self):
        """Have it be told to drain during its first step."""
        self.after_step = self.capacity.close
        return self

    def take(self):
        """Handle the next message, and return its job's id. None if there is no message."""
        for queue in queue_names(RUNTIMES):
            if message := self._store.raw.rpop(self._store.key(queue)):
                job_id = json.loads(message)["headers"]["argsrepr"]
                with patch("sandpool_worker.runner.Stint", partial(Stint, _clock=self._clock)):
                    self._runner.handle(job_id, "task")
                return job_id
        return None

    def _clock(self):
        return self._now

    def _run(self, step, observer):
        if observer.should_stop():
            return StepOutcome(ExitInfo(status="cancelled"), b"", b"")
        stdin = b"".join(step.stdin.chunks()).decode()
        if not step.collect and not stdin:
            name, actions = "compile", {"s": self._compile_s}
        elif ".judged/input" in step.argv:
            name, actions = "check", {"s": 0.5, "exit": 42 if stdin == "right" else 43}
        else:
            name, actions = stdin, json.loads(stdin)
        outcome = self._perform(step, observer, **actions)
        self.steps.append(name)
        self._now += outcome.exit_info.wall_s
        self._store.raw.now_ms += round(outcome.exit_info.wall_s * 1000)
        self.after_step()
        return outcome

    def _perform(self, step, observer, s=1, stalled_s=0, prints="", times=1, file=None, exit=0):
        stdout, ran_s = prints.encode() * times, min(s, step.limits.timeout_s)
        observer.on_output("stdout", 0, stdout)
        if file and step.collect:
            observer.on_file("made", iter([file.encode()]))
        ending = {"status": "error" if exit else "ok", "exit_code": exit}
        if s > ran_s:
            ending = {"status": "timeout", "limits_hit": ["timeout"], "message": "(timeout_s)"}
        used = {"wall_s": ran_s + stalled_s, "stalled_s": stalled_s, "cpu_s": ran_s / 2}
        return StepOutcome(ExitInfo(**ending, **used), stdout, b"")


def _nothing(*_):
    return None
