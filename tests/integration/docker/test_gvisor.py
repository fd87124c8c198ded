"""`oci_runtime = "runsc"`, on the OCI engine or on a Docker daemon of these tests' own."""

from contextlib import ExitStack, closing

import pytest

from sandpool import Case
from tests.support.fleet import Fleet
from tests.support.jobs import MIB, bash, contents, program, python, runs
from tests.support.private_docker import PrivateDocker

RUNTIMES = """
[python]
oci_runtime = "runsc"

[bash]
oci_runtime = "runsc"

[compiled]
extends = "python"
compile = ["python3", "-c", "open('built', 'w').write(str(len(b'x' * 2**26)))"]

[filtered]
extends = "python"
oci_runtime = "runsc-seccomp"
"""
WORK_SO_FAR = "import time; open('so-far', 'w').write('kept'); print('unflushed', end='')\n"
NEW_USER_NAMESPACE = "import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))"


@pytest.fixture(scope="module")
def target(base_images, engine_name, tmp_path_factory):
    with ExitStack() as stack:
        env = {}
        if engine_name == "docker":
            daemon = PrivateDocker()
            stack.callback(daemon.stop)
            daemon.await_ready()
            daemon.copy_images(base_images["python"].tag, base_images["bash"].tag)
            env["DOCKER_HOST"] = daemon.host
        fleet = stack.enter_context(closing(Fleet(tmp_path_factory.mktemp("gvisor"))))
        (file := fleet.folder / "runtimes.toml").write_text(RUNTIMES)
        fleet.start_worker(runtimes=file, env=env)
        yield fleet.client


@runs(
    bash(
        "dmesg; id -u; grep CapEff /proc/self/status; cat in - > out; touch /run/lock/f",
        files={"in": "a"},
        stdin="b",
    )
)
def test_a_job_runs_on_gvisors_kernel_without_privileges(result):
    assert "gVisor" in result.stdout
    assert result.stdout.split()[-3:] == ["1000", "CapEff:", "0" * 16]
    assert "Read-only file system" in result.stderr
    assert contents(result) == {"out": b"ab"}


@pytest.mark.parametrize(
    ("job", "status"),
    [
        (python(WORK_SO_FAR + "while True: pass", cpu_s=3), "cpu_limit"),
        (python(WORK_SO_FAR + "time.sleep(999)", timeout_s=5), "timeout"),
        (
            python(WORK_SO_FAR + "x = b'x' * 40 * 2**20; time.sleep(999)", memory_mb=32),
            "memory_limit",
        ),
        (python(WORK_SO_FAR + "while True: print('x' * 99999)", output_bytes=99), "output_limit"),
    ],
    ids=["cpu", "timeout", "memory", "output"],
)
def test_a_stop_names_its_limit_and_keeps_the_work_so_far(result, status):
    assert (result.status, contents(result)) == (status, {"so-far": b"kept"})
    assert result.stdout.startswith("unflushed")


@runs(
    python(
        """
        import os, time
        try: open("f", "wb").write(bytes(2**22))
        except OSError: pass
        try:
            for count in range(1, 99): os.fork() or time.sleep(999)
        except BlockingIOError:
            print(count)
        """,
        processes=12,
        disk_mb=2,
    )
)
def test_processes_and_disk_are_limited_and_named(result):
    assert (result.status, result.stdout, result.limits_hit) == (
        "ok",
        "12\n",
        ["processes", "disk"],
    )
    assert result.files["f"].size_bytes <= 2 * MIB


HOLD = "import sys, time; x = b'x' * (int(sys.argv[1]) << 20); time.sleep(float(sys.argv[2]))"


@runs(
    program(
        "compiled", HOLD, memory_mb=32, cases=[Case(args=["20", "0.2"]), Case(args=["48", "999"])]
    )
)
def test_a_program_is_held_to_its_own_memory_and_not_the_compilers(result):
    assert [case.status for case in result.cases] == ["ok", "memory_limit"]


@runs(
    python(
        """
        import os, socket
        server = socket.create_server(("localhost", 0))
        socket.create_connection(server.getsockname())
        print(os.listdir(), input(), file=open("made", "w"))
        """,
        memory_mb=32,
        cases=[
            Case(stdin="first"),
            Case(stdin="second"),
            Case(code="import os, time; os.kill(1, 9); time.sleep(999)"),
            Case(code="import os, time; os.kill(1, 19); time.sleep(0.2); b'x' * 2**29"),
            Case(stdin="last"),
        ],
    )
)
def test_cases_start_clean_and_go_on_after_one_that_ends_the_container(result):
    assert [case.status for case in result.cases] == ["ok", "ok", "error", "memory_limit", "ok"]
    made = [case.files["made"].read_text() for case in result.cases if case.ok]
    assert made == [f"['main.py'] {word}\n" for word in ("first", "second", "last")]
    assert result.attempts == 1


@runs(python("print(2 * int(input()))", cases=[Case(stdin=str(n)) for n in range(10)]))
def test_enough_cases_to_compile_once_each_get_their_answer(result):
    assert [case.stdout for case in result.cases] == [f"{2 * n}\n" for n in range(10)]
    assert result.attempts == 1


def test_our_seccomp_profile_applies_only_if_runsc_is_told_to_load_it(target, engine_name):
    assert target.run(python(NEW_USER_NAMESPACE)).stdout == "0\n"
    if engine_name == "docker":  # Only its daemon has a runsc with that option.
        assert target.run(program("filtered", NEW_USER_NAMESPACE)).stdout == "-1\n"


@runs(
    python(
        "import os, sys; held = b'x' * 2**24; print(os.fstat(0).st_size, sys.stdin.seekable())",
        stdin=bytes(60 * MIB),
        memory_mb=32,
    )
)
def test_stdin_is_a_file_that_takes_none_of_the_programs_memory(result):
    assert (result.status, result.stdout) == ("ok", f"{60 * MIB} True\n")
