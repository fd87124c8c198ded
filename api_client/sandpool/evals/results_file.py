"""Writes the results file, in the reference harness's format."""

import gzip
import json
import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from sandpool.evals.errors import InvalidEval, writing_beside
from sandpool.evals.samples import Sample
from sandpool.evals.verdicts import PASSED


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
    """Replace the file atomically."""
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
