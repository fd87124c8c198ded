"""The samples file, and the results file, which adds a verdict to each of its samples."""

import gzip
import hashlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandpool.evals.errors import InvalidEval, writing_beside
from sandpool.evals.problems import Problem, encode, task_key, unknown_task
from sandpool.evals.records import Record
from sandpool.evals.reports import PASSED

_REMEDY = 'a sample looks like {"task_id": "HumanEval/0", "completion": "    return 1"}'


@dataclass(frozen=True)
class Sample:
    """One completion of a problem, with its position in the file."""

    index: int
    problem: Problem
    fields: dict[str, Any]


class Samples:
    """A private copy on disk, so its size costs no memory, and what runs is what was checked."""

    def __init__(self, problems: Mapping[str, Problem], out: Path) -> None:
        self.counts: Counter[str] = Counter()
        """The number of samples, by `task_key`."""
        self.fenced = 0
        """How many completions start with a Markdown fence."""
        self.hash = hashlib.sha256()
        """Of every program, in order. Unused fields and problems do not affect it."""
        self._problems = problems
        self._out = out
        with writing_beside(out):  # Not in /tmp, which is often memory.
            self._copy = tempfile.TemporaryFile(dir=out.parent, prefix=".")  # noqa: SIM115

    def load(self, records: Iterable[Record]) -> None:
        with writing_beside(self._out):
            for record in records:
                self._add(record)
            self._copy.flush()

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
        problem = self._problems[key]
        shared = () if key in self.counts else (problem.head, problem.tail)
        for part in (*shared, encode(key), encode(completion)):
            self.hash.update(b"%d:%b" % (len(part), part))
        self.counts[key] += 1
        self.fenced += completion.lstrip().startswith("```")
        self._copy.write(json.dumps([key, record.fields]).encode() + b"\n")


def choose_out(samples: Path, problems: Path, given: Path | None) -> Path:
    """The results' path, checked to be safe to overwrite."""
    if given is None and samples.exists() and not samples.is_file():
        what = "a folder; give the samples file" if samples.is_dir() else "a pipe; add --out FILE"
        raise InvalidEval(f"{samples} is {what}.")
    out = given or Path(f"{samples}_results.jsonl")
    if out.exists() and not out.is_file():
        raise InvalidEval(f"{out} is not a regular file; give --out the name of one.")
    if out.exists() and any(each.exists() and out.samefile(each) for each in (samples, problems)):
        raise InvalidEval(f"The results would replace the input {out}; give another --out FILE.")
    return out


def write_results(out: Path, scored: Iterable[tuple[Sample, str | None]]) -> None:
    """Replace the file atomically. Its format is the reference harness's."""
    out = out.resolve()  # Through a symbolic link, not over it.
    draft = out.with_name(f".{out.name}.part")
    with writing_beside(out):
        try:
            with draft.open("wb") as file:
                zipped = out.suffix == ".gz"
                with gzip.GzipFile("", "wb", fileobj=file) if zipped else nullcontext(file) as sink:
                    for sample, verdict in scored:
                        fields = sample.fields | {"result": verdict, "passed": verdict == PASSED}
                        sink.write(json.dumps(fields).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(out)
        finally:
            draft.unlink(missing_ok=True)
