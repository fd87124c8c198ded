"""What any engine can do for a container that runs on gVisor's kernel."""

from sandpool_worker.sandbox.engine import Capabilities
from sandpool_worker.sandbox.policy import Guard

GVISOR = Capabilities(
    resizable=False,
    shows_cgroup=False,
    measures_cpu=False,
    missing_guards=frozenset({Guard.SECCOMP, Guard.SUPERVISOR}),
    kernel_bytes=48 * 2**20,
    kernel_tasks=96,
    tasks_per_process=16,  # gVisor dies if the host refuses it a thread.
)
