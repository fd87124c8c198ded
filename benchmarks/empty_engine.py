"""A real worker on an engine that runs nothing, and answers each job with its own code."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping

from sandpool.models.limits import Limits
from sandpool.models.result import ExitInfo
from sandpool.models.runtime import Runtime
from sandpool.runtimes import load_runtimes
from sandpool.settings import load_settings
from sandpool_worker.admission import Sizing
from sandpool_worker.sandbox.interface import (
    LazyBytes,
    Observer,
    RunningStep,
    Sandbox,
    Step,
    StepOutcome,
)
from sandpool_worker.service import Worker

SLOTS = 8


class _Echo:
    was_warm = True

    def run(self, step: Step, observer: Observer) -> StepOutcome:
        code = b"".join(step.files["main.py"].chunks())
        observer.on_output("stdout", 0, code)
        return StepOutcome(
            ExitInfo(status="ok", exit_code=0, wall_s=0.0123, cpu_s=0.0101), code, b""
        )

    def begin(self, step: Step, observer: Observer) -> RunningStep:
        raise NotImplementedError("The benchmark sends no cases.")

    def is_waiting(self) -> bool:
        return True

    def preload(self, modules: Iterable[str]) -> None:
        pass

    def save(self, files: Mapping[str, LazyBytes], limits: Limits, script: str = "") -> None:
        raise NotImplementedError("The benchmark sends no cases.")

    def reset(self) -> bool:
        return False

    def close(self) -> None:
        pass


class _EmptyEngine:
    engine_name = "the empty engine"

    def available_runtimes(self) -> set[str]:
        return set(load_runtimes())

    def build(self, runtime: Runtime, progress: Callable[[str], None]) -> None:
        pass

    def open(self, runtime: Runtime, limits: Limits, input_bytes: int) -> Sandbox:
        return _Echo()

    def overhead_mb(self, runtime: Runtime) -> int:
        return 0

    def warm_count(self) -> int:
        return 0

    def stop_warming(self) -> None:
        pass

    def remove_orphans(self, live_workers: Collection[str]) -> int:
        return 0

    def close(self) -> None:
        pass


if __name__ == "__main__":
    sizing = Sizing(SLOTS, memory_mb=1024 * SLOTS, warm=0)
    name = f"empty-{os.getpid()}-0000"
    Worker(load_settings(), name, load_runtimes(), _EmptyEngine(), sizing).serve(lambda: None)
