"""What the seccomp profile says. That a container obeys it is tested with real jobs."""

import ctypes
import ctypes.util
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

PROFILE = json.loads((Path(__file__).parents[3] / "profiles/seccomp.json").read_text())
RULES: list[dict[str, Any]] = PROFILE["syscalls"]
ALLOWED = {name for rule in RULES if rule["action"] == "SCMP_ACT_ALLOW" for name in rule["names"]}

# Linux's numbers on both architectures. Python's own are those of the machine that runs the test.
ENOSYS = 38
UNIX, INET, INET6, NETLINK = 1, 2, 10, 16
STREAM, DGRAM, RAW = 1, 2, 3
CLOEXEC_AND_NONBLOCK = 0o2004000
TCP, UDP, MPTCP = 6, 17, 262
NETLINK_ROUTE = 0
PTHREAD_CREATE_FLAGS, FORK_FLAGS, POSIX_SPAWN_FLAGS = 0x3D0F00, 0x1200011, 0x4111

FORBIDDEN = {
    "namespaces": "unshare setns clone3",
    "mounts": "mount umount2 pivot_root chroot fsopen fsconfig fsmount fspick move_mount open_tree "
    "mount_setattr",
    "other processes": "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp "
    "get_robust_list move_pages migrate_pages",
    "keyrings": "add_key request_key keyctl",
    "io_uring": "io_uring_setup io_uring_enter io_uring_register",
    "kernel instrumentation": "bpf perf_event_open userfaultfd fanotify_init syslog",
    "kernel code": "init_module finit_module delete_module kexec_load kexec_file_load",
    "files by handle": "open_by_handle_at name_to_handle_at",
    "hardware": "iopl ioperm modify_ldt",
    "the host": "reboot swapon swapoff acct quotactl settimeofday clock_settime adjtimex sync",
    "multiplexers that hide their arguments": "socketcall ipc",
}


def holds(condition: dict[str, Any], arguments: tuple[int, ...]) -> bool:
    argument = arguments[condition["index"]]
    if condition["op"] == "SCMP_CMP_MASKED_EQ":
        return argument & condition["value"] == condition["valueTwo"]
    assert condition["op"] == "SCMP_CMP_EQ"
    return argument == condition["value"]


def allows(name: str, *arguments: int) -> bool:
    return any(
        all(holds(condition, arguments) for condition in rule.get("args", []))
        for rule in RULES
        if rule["action"] == "SCMP_ACT_ALLOW" and name in rule["names"]
    )


def test_a_call_that_is_not_listed_fails() -> None:
    assert PROFILE["defaultAction"] == "SCMP_ACT_ERRNO"
    assert {rule["action"] for rule in RULES} == {"SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO"}


def test_both_architectures_are_covered_without_their_32_bit_interfaces() -> None:
    covered = {entry["architecture"]: entry["subArchitectures"] for entry in PROFILE["archMap"]}

    assert covered == {"SCMP_ARCH_X86_64": [], "SCMP_ARCH_AARCH64": []}


@pytest.mark.parametrize("purpose", FORBIDDEN)
def test_no_rule_allows_a_forbidden_call(purpose: str) -> None:
    assert ALLOWED.isdisjoint(FORBIDDEN[purpose].split())


@pytest.mark.parametrize("name", ["clone3", "io_uring_setup", "get_mempolicy"])
def test_a_call_with_a_fallback_looks_absent_from_the_kernel(name: str) -> None:
    assert [rule.get("errnoRet") for rule in RULES if name in rule["names"]] == [ENOSYS]


@pytest.mark.parametrize("flags", [PTHREAD_CREATE_FLAGS, FORK_FLAGS, POSIX_SPAWN_FLAGS], ids=hex)
def test_clone_makes_threads_and_processes_but_no_namespace(flags: int) -> None:
    namespaces = [1 << bit for bit in (17, 25, 26, 27, 28, 29, 30)]

    assert allows("clone", flags)
    assert not any(allows("clone", flags | namespace) for namespace in namespaces)


@pytest.mark.parametrize("flags", [0, CLOEXEC_AND_NONBLOCK])
@pytest.mark.parametrize("family", [INET, INET6])
def test_an_internet_socket_is_tcp_or_udp(family: int, flags: int) -> None:
    possible = {
        (kind, protocol)
        for kind in range(16)
        for protocol in range(MPTCP + 1)
        if allows("socket", family, kind | flags, protocol)
    }

    assert possible == {(STREAM, 0), (STREAM, TCP), (DGRAM, 0), (DGRAM, UDP)}


def test_only_the_usual_socket_families_exist() -> None:
    def families(name: str) -> set[int]:
        return {f for f in range(64) for kind in range(16) if allows(name, f, kind, 0)}

    assert families("socket") == {UNIX, INET, INET6, NETLINK}
    assert families("socketpair") == {UNIX}


def test_netlink_reaches_routing_alone() -> None:
    assert [p for p in range(32) if allows("socket", NETLINK, RAW, p)] == [NETLINK_ROUTE]


@pytest.mark.parametrize("upper_half", [0, 1 << 32])
def test_every_resource_limit_can_be_read_and_all_but_the_core_limit_set(upper_half: int) -> None:
    limits = [upper_half | number for number in range(16)]
    core, address = upper_half | 4, 0x1000

    assert all(allows("prlimit64", 0, limit, 0, address) for limit in limits)
    assert [limit for limit in limits if not allows("prlimit64", 0, limit, address, 0)] == [core]
    assert [limit for limit in limits if not allows("setrlimit", limit, address)] == [core]


def test_a_call_is_listed_twice_only_with_different_conditions() -> None:
    listings = Counter(name for rule in RULES for name in rule["names"])
    unconditional = [name for rule in RULES if "args" not in rule for name in rule["names"]]
    variants = [(name, str(rule.get("args"))) for rule in RULES for name in rule["names"]]

    assert [name for name in unconditional if listings[name] > 1] == []
    assert len(variants) == len(set(variants))


def test_no_rule_tests_one_argument_twice() -> None:
    # runc would then allow the call when any of the rule's conditions holds, instead of all.
    for rule in RULES:
        indexes = [condition["index"] for condition in rule.get("args", [])]
        assert len(indexes) == len(set(indexes)), rule["comment"]


def test_every_rule_gives_its_reason_and_has_no_key_that_docker_would_ignore() -> None:
    for rule in RULES:
        assert rule["comment"]
        assert set(rule) <= {"comment", "action", "errnoRet", "names", "args"}


def test_libseccomp_knows_every_name() -> None:
    # runc skips an unknown name in silence, so a misspelling would go unnoticed.
    library = ctypes.util.find_library("seccomp")
    if library is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("libseccomp is not installed")
    resolve = ctypes.CDLL(library).seccomp_syscall_resolve_name
    unknown = {name for rule in RULES for name in rule["names"] if resolve(name.encode()) == -1}
    since_linux_6_5 = "cachestat fchmodat2 map_shadow_stack futex_wait futex_wake futex_requeue"

    # Distributions still ship a libseccomp that is older than these.
    assert unknown <= {*since_linux_6_5.split(), "pselect"}  # As gVisor spells it.
