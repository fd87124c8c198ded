"""A checked samples file, held on disk so that its size costs no memory."""

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandpool.evals.errors import writing_beside
from sandpool.evals.problems import Problem, encode, task_key, unknown_task
from sandpool.evals.records import Record

_REMEDY = 'a sample looks like {"task_id": "HumanEval/0", "completion": "    return 1"}'


@dataclass(frozen=True)
class Sample:
    """One completion of a problem, with its position in the file."""

    index: int
    problem: Problem
    fields: dict[str, Any]

    @property
    def completion(self) -> bytes:
        return encode(self.fields["completion"])


class Samples:
    """A private copy of the file, so what runs is what was checked, even from a pipe."""

    def __init__(self, problems: Mapping[str, Problem], out: Path) -> None:
        self.counts: Counter[str] = Counter()
        """The number of samples, by `task_key`."""
        self.fenced = 0
        """How many completions start with a Markdown fence."""
        self._problems = problems
        self._out = out
        self._digest = hashlib.sha256()
        with writing_beside(out):  # Not in /tmp, which is often memory.
            self._copy = tempfile.TemporaryFile(dir=out.parent, prefix=".")  # noqa: SIM115

    def load(self, records: Iterable[Record]) -> None:
        with writing_beside(self._out):
            for record in records:
                self._add(record)
            self._copy.flush()

    @property
    def digest(self) -> str:
        """A hash of every program, in order. Unused fields and problems do not affect it."""
        return self._digest.hexdigest()

    def __len__(self) -> int:
        return self.counts.total()

    def __iter__(self) -> Iterator[Sample]:
        """Iterators share the file position, so use one at a time."""
        self._copy.seek(0)
        for index, line in enumerate(self._copy):
            key, fields = json.loads(line)
            yield Sample(index, self._problems[key], fields)

    def close(self) -> None:
        with writing_beside(self._out):
            self._copy.close()

    def _add(self, record: Record) -> None:
        key = task_key(record, _REMEDY)
        if record.need("completion", _REMEDY) is None:
            raise record.refuse(
                "'completion' is null; give \"\" to count it as a failure, or remove the sample"
            )
        completion = record.text("completion", _REMEDY)
        if key not in self._problems:
            raise unknown_task(record, key, self._problems)
        if key not in self.counts:
            self._hash(self._problems[key].head, self._problems[key].tail)
        self._hash(encode(key), encode(completion))
        self.counts[key] += 1
        self.fenced += completion.lstrip().startswith("```")
        self._copy.write(json.dumps([key, record.fields]).encode() + b"\n")

    def _hash(self, *parts: bytes) -> None:
        for part in parts:
            self._digest.update(b"%d:%b" % (len(part), part))
