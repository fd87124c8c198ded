"""HumanEval and MBPP problems, as the text before and the text after a completion."""

import ast
import difflib
import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sandpool.evals.records import Record
from sandpool.evals.reports import TaskId

_REMEDY = (
    "--problems takes HumanEval (task_id, prompt, test, entry_point) or MBPP (task_id, test_list)"
)
_MOST_PARSED_BYTES = 64 * 1024
"""Larger tests are generated ones, and their syntax trees would take gigabytes."""


@dataclass(frozen=True)
class Problem:
    """A benchmark task. A sample's program is `head`, then its completion, then `tail`."""

    task_id: TaskId
    head: bytes
    tail: bytes

    def has_broken_tests(self) -> bool:
        """Whether its tests are not Python, as far as this interpreter can tell."""
        try:
            with warnings.catch_warnings(action="ignore"):  # MBPP has odd escapes in strings.
                ast.parse(self.tail if len(self.tail) <= _MOST_PARSED_BYTES else b"")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return True
        return False


def encode(source: str) -> bytes:
    """Keep JSON's lone surrogates, so that Python's refusal to compile them fails the sample."""
    return source.encode(errors="surrogatepass")


def task_key(record: Record, remedy: str) -> str:
    """The normalized task id: tools turn 11, "11" and 11.0 into each other."""
    given = record.need("task_id", remedy)
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    if isinstance(given, bool) or not isinstance(given, str | int):
        shown = json.dumps(given)[:40]
        raise record.refuse(f"'task_id' is {shown}; give text or a whole number")
    return str(given).strip()


def collect_problems(records: Iterable[Record]) -> dict[str, Problem]:
    """The problems by `task_key`, in the order given."""
    problems: dict[str, Problem] = {}
    for record in records:
        key = task_key(record, _REMEDY)
        head, tail = _mbpp(record) if "test_list" in record.fields else _humaneval(record)
        given = record.fields["task_id"]
        problem = Problem(key if isinstance(given, str) else int(key), encode(head), encode(tail))
        if problems.setdefault(key, problem) != problem:
            raise record.refuse(f"an earlier, different problem is also {key!r}; remove one")
    return problems


def unknown_task(record: Record, key: str, problems: Mapping[str, Problem]) -> Exception:
    """The error for an unknown id. It suggests a close one, such as "Mbpp/11" for 11."""
    number = key.rpartition("/")[2]
    close = [known for known in problems if known.rpartition("/")[2] == number]
    close = close or difflib.get_close_matches(key[:200], problems, n=1)
    hint = f"the closest is {close[0]!r}" if close else f"its first is {next(iter(problems))!r}"
    return record.refuse(
        f"task {key[:80]!r} is not in the problems file ({hint}); correct the id, or give the "
        "--problems that the samples were made for"
    )


def _humaneval(record: Record) -> tuple[str, str]:
    prompt, test, name = (record.text(key, _REMEDY) for key in ("prompt", "test", "entry_point"))
    if not (test.strip() and name.strip()):
        raise record.refuse("'test' or 'entry_point' is empty, so nothing would be tested; fill it")
    return prompt, f"\n{test}\ncheck({name})"


def _mbpp(record: Record) -> tuple[str, str]:
    imports, tests = _lines(record, "test_imports"), _lines(record, "test_list")
    if not "".join(tests).strip():
        raise record.refuse("'test_list' is empty, so every sample would pass; add its tests")
    # Only the full MBPP has set-up code. It builds objects of classes that the completion defines.
    has_setup = record.fields.get("test_setup_code")
    setup = [record.text("test_setup_code", _REMEDY)] if has_setup else []
    return "".join(f"{line}\n" for line in imports), "\n".join(["", *setup, *tests])


def _lines(record: Record, name: str) -> list[str]:
    lines = record.fields.get(name) or []
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise record.refuse(f"{name!r} is {json.dumps(lines)[:40]}; give a list of lines of code")
    return lines
