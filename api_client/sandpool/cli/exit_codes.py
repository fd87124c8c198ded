"""How `run` and `jobs follow` exit. 124 and 125 mean what they do for `timeout` and `docker`."""

from sandpool.models.result import Result

FAILED = 125
CANCELLED = 130
CLOSED_PIPE = 141

_BY_STATUS = {
    "memory_limit": 121,
    "output_limit": 122,
    "cpu_limit": 123,
    "timeout": 124,
    "failed": FAILED,
    "compile_error": 126,
    "cancelled": CANCELLED,
}


def exit_code_of(result: Result) -> int:
    if result.ok:
        return 0
    if result.status in _BY_STATUS:
        return _BY_STATUS[result.status]
    return 128 + result.signal if result.signal else result.exit_code or 1
