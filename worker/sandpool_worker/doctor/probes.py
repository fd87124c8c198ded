"""Small jobs that each run into one limit or guard.

Each is bounded by itself, so it does no harm on a host where the guard is missing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from textwrap import dedent

from sandpool import Limits, Result

_CGROUPS = "Check that `docker info` prints no warning about cgroups, and update Docker and runc."
_DAEMON = "Something changes sandpool's container options; check for a Docker proxy or plugin."
_PRELUDE = """\
import ctypes, os, signal, socket, sys, time

def refused(action):
    try:
        action()
    except OSError:
        return True
    return False

def status(name):
    return dict(line.split(":", 1) for line in open("/proc/self/status"))[name].strip()
"""


def _says_true(result: Result) -> bool:
    return result.stdout == "True\n"


@dataclass(frozen=True)
class Proof:
    name: str
    claim: str
    """What has been shown if it holds."""
    body: str
    fix: str
    holds: Callable[[Result], bool] = _says_true
    limits: Limits = field(default_factory=Limits)

    @property
    def code(self) -> str:
        return _PRELUDE + dedent(self.body)


_SPIN = """
    end = time.monotonic() + {seconds}
    while time.monotonic() < end:
        pass
"""

LIMITS = (
    Proof(
        "wall time",
        "A sleeping program is stopped.",
        "time.sleep(20)",
        _DAEMON,
        lambda result: result.status == "timeout",
        Limits(timeout_s=0.3),
    ),
    Proof(
        "CPU time",
        "A busy program is stopped.",
        _SPIN.format(seconds=20),
        _CGROUPS,
        lambda result: result.status == "cpu_limit",
        Limits(cpu_s=0.2),
    ),
    Proof(
        "CPU share",
        "A quarter of a core is all that a busy program gets.",
        _SPIN.format(seconds=1.5),
        _CGROUPS,
        lambda result: result.ok and result.cpu_s < 0.5 * result.wall_s,
        Limits(cpus=0.25),
    ),
    Proof(
        "memory",
        "A program that takes 384 MB of its 64 is stopped, and the cause is named.",
        "data = b'x' * (384 << 20)",
        _CGROUPS,
        lambda result: result.status == "memory_limit",
        Limits(memory_mb=64),
    ),
    Proof(
        "processes",
        "Forking stops at the limit.",
        """
        def fork_many():
            for _ in range(40):
                if os.fork() == 0:
                    time.sleep(20)
                    os._exit(0)
        print(refused(fork_many))
        """,
        _CGROUPS,
        limits=Limits(processes=8),
    ),
    Proof(
        "open files",
        "Opening files stops at the limit.",
        "print(refused(lambda: [os.dup(1) for _ in range(64)]))",
        _DAEMON,
        limits=Limits(open_files=32),
    ),
    Proof(
        "disk",
        "Each writable folder fills up at the limit.",
        """
        def fill(folder):
            with open(f"{folder}/filler", "wb") as file:
                os.unlink(file.name)
                file.write(bytes(8 << 20))
        print(all(refused(lambda: fill(each)) for each in ("/workspace", "/tmp", "/dev/shm")))
        """,
        _DAEMON,
        limits=Limits(disk_mb=2),
    ),
    Proof(
        "output",
        "A flood is cut and stopped.",
        "for _ in range(4000): print('x' * 1000)",
        _DAEMON,
        lambda result: result.status == "output_limit" and len(result.stdout) == 1000,
        Limits(output_bytes=1000),
    ),
)

GUARDS = (
    Proof(
        "user",
        "The program is not root, and cannot become root.",
        "print(os.getuid() == os.getgid() == 1000 and refused(lambda: os.setuid(0)))",
        _DAEMON,
    ),
    Proof(
        "capabilities",
        "It has none, and can gain none.",
        """
        no_new_privileges = ctypes.CDLL(None).prctl(39, 0, 0, 0, 0) == 1
        print(int(status("CapBnd"), 16) == int(status("CapEff"), 16) == 0 and no_new_privileges)
        """,
        _DAEMON,
    ),
    Proof(
        "read-only root",
        "It cannot write outside its own folders.",
        """
        read_only = bool(os.statvfs("/").f_flag & os.ST_RDONLY)
        print(read_only and refused(lambda: open("/var/tmp/trace", "w")))
        """,
        _DAEMON,
    ),
    Proof(
        "system calls",
        "New namespaces, ptrace and unusual sockets are refused.",
        """
        libc = ctypes.CDLL(None)
        new_user_namespace, trace_me = 0x10000000, 0
        calls = libc.unshare(new_user_namespace), libc.ptrace(trace_me, 0, 0, 0)
        print(calls == (-1, -1) and refused(lambda: socket.socket(38, socket.SOCK_SEQPACKET)))
        """,
        "Use a Docker, runc and kernel with seccomp. Under gVisor, see docs/security.md.",
    ),
    Proof(
        "supervisor",
        "It cannot kill process 1, or open its channel.",
        """
        for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGSTOP):
            os.kill(1, number)
        print(all(refused(lambda: open(f"/proc/1/{name}", "rb")) for name in ("mem", "fd/3")))
        """,
        "Use runc. Under gVisor this is expected, and the worker enforces the limits itself.",
    ),
    Proof(
        "host",
        "It sees no process of the host's, and no Docker socket.",
        """
        processes = {name for name in os.listdir("/proc") if name.isdigit()}
        print(processes == {"1", str(os.getpid())} and not os.path.exists("/run/docker.sock"))
        """,
        "Remove any volume that shows /run or /proc from the runtime's table.",
    ),
)

NO_NETWORK = Proof(
    "network",
    "It has no interface but its own loopback.",
    """
    flags = lambda name: int(open(f"/sys/class/net/{name}/flags").read(), 16)
    print(not any(flags(name) & 1 for _, name in socket.if_nameindex() if name != "lo"))
    """,
    _DAEMON,
)

SINGLE_USE = Proof(
    "single use",
    "A job finds nothing that the one before it left.",
    """
    traces = [f"{folder}/trace" for folder in ("/workspace", "/tmp", "/dev/shm")]
    print(not any(map(os.path.exists, traces)))
    for path in traces:
        open(path, "w").close()
    """,
    _DAEMON,
)

APPARMOR = Proof(
    "AppArmor",
    "The sandpool profile is enforced.",
    "print(open('/proc/self/attr/current').read().strip() == 'sandpool (enforce)')",
    "Load the profile with `deploy/setup.sh apparmor`.",
)
