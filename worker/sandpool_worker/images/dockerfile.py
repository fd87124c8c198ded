"""Reads the Dockerfiles of sandbox_image/ into steps.

They are ordinary Dockerfiles, but we run their steps ourselves. Without BuildKit, which the
daemon's plain API does not offer, a build can receive a CA bundle or an index's password only
through a layer or the image's history, and there it would stay.
"""

import re
import shlex
from pathlib import Path, PurePosixPath

from sandpool.errors import BuildError
from sandpool_worker.images.layer import Copy, Env, Instruction, Run


def read_dockerfile(path: Path) -> tuple[Instruction, ...]:
    """Its RUN, COPY and ENV steps. The recipe chooses the parent, so ARG and FROM are skipped."""
    steps: list[Instruction] = []
    for keyword, rest in _instructions(path.read_text("utf-8")):
        if keyword == "RUN":
            steps.append(Run(("sh", "-c", rest)))
        elif keyword == "COPY":
            source, target = shlex.split(rest)
            steps.append(copy_of(path.parent / source, target))
        elif keyword == "ENV":
            steps.extend(Env(*pair.split("=", 1)) for pair in shlex.split(rest))
        elif keyword not in ("ARG", "FROM"):
            raise BuildError(f"{path.name} uses {keyword}; keep to RUN, COPY and ENV.")
    return tuple(steps)


def copy_of(source: Path, target: str) -> Copy:
    """A file, or the files under a folder, without what Python and editors leave there."""
    if source.is_file():
        return Copy(((target, source.read_bytes()),))
    names = sorted(path.relative_to(source) for path in source.rglob("*") if path.is_file())
    return Copy(
        tuple(
            (str(PurePosixPath(target, name)), (source / name).read_bytes())
            for name in names
            if not any(part.startswith((".", "__pycache__")) for part in name.parts)
        )
    )


def _instructions(text: str) -> list[tuple[str, str]]:
    text = re.sub(r"(?m)^[ \t]*#.*\n", "", text).replace("\\\n", "")
    return re.findall(r"(?m)^(\w+)[ \t]+(.*)$", text)
