"""Compiles the policy's seccomp profile to BPF, for an engine that cannot hand over the JSON.

libseccomp does the work. As runc does, this adds that a system call newer than every one in the
profile fails with ENOSYS and not EPERM, so that a C library falls back to an older call.
"""

import ctypes
import errno
import functools
import json
import os
import struct
from typing import Any

from sandpool.errors import EngineUnavailable
from sandpool_worker.sandbox.policy import seccomp_profile

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}
_OPTIMIZE, _AS_BINARY_TREE = 8, 2
_X32_CALLS = 0x40000000
_INSTRUCTION = struct.Struct("HBBI")
_LOAD_WORD, _JUMP_IF_GREATER, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x25, 0x35, 0x06


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("value_two", ctypes.c_uint64),
    )


@functools.cache
def compile_filter() -> bytes:
    """The program, for this machine's architecture. Raises `EngineUnavailable`."""
    return compile_profile(json.loads(seccomp_profile()))


def compile_profile(profile: dict[str, Any]) -> bytes:
    """As `compile_filter`, for a variant of the policy's profile."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise EngineUnavailable(
            "This host lacks libseccomp; install the package libseccomp2, or libseccomp."
        ) from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_action(profile["defaultAction"])))
    try:
        library.seccomp_attr_set(context, _OPTIMIZE, _AS_BINARY_TREE)
        newest = max(_add_rules(library, context, group) for group in profile["syscalls"])
        with open(os.memfd_create("seccomp"), "w+b") as file:
            _checked(library.seccomp_export_bpf(context, file.fileno()))
            file.seek(0)
            return _newer_calls_are_missing(newest) + file.read()
    finally:
        library.seccomp_release(context)


def _add_rules(library: ctypes.CDLL, context: ctypes.c_void_p, group: dict[str, Any]) -> int:
    """Add one group of the profile, and return its highest call number."""
    action = _action(group["action"], group.get("errnoRet", errno.EPERM))
    given = [
        _Comparison(each["index"], _OPERATORS[each["op"]], each["value"], each.get("valueTwo", 0))
        for each in group.get("args", ())
    ]
    comparisons = (_Comparison * len(given))(*given)
    numbers = [library.seccomp_syscall_resolve_name(name.encode()) for name in group["names"]]
    for number in numbers:
        if number >= 0:  # Otherwise this architecture, or this libseccomp, has no such call.
            _checked(
                library.seccomp_rule_add_array(context, action, number, len(given), comparisons)
            )
    return int(max(numbers))


def _action(name: str, number: int = errno.EPERM) -> ctypes.c_uint32:
    return ctypes.c_uint32({"SCMP_ACT_ALLOW": _ALLOW, "SCMP_ACT_ERRNO": _ERRNO | number}[name])


def _newer_calls_are_missing(newest: int) -> bytes:
    """Instructions that return ENOSYS for a newer call, and otherwise go on to the filter."""
    instructions = [
        (_LOAD_WORD, 0, 0, 0),  # The call's number.
        (_JUMP_IF_AT_LEAST, 2, 0, _X32_CALLS),
        (_JUMP_IF_GREATER, 0, 1, newest),
        (_RETURN, 0, 0, _ERRNO | errno.ENOSYS),
    ]
    return b"".join(_INSTRUCTION.pack(*each) for each in instructions)


def _checked(result: int) -> None:
    if result < 0:
        raise EngineUnavailable(
            f"libseccomp refused the seccomp profile ({os.strerror(-result)}); update it."
        )
