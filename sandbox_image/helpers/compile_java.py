"""Compiles a Java job whatever its classes are called.

    compile_java.py [JAVAC OPTION ...] CODE.java [OTHER.java ...]

Afterwards `java @.java/launch` runs the class that has `main`.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BUILD = Path(".java")

_NOT_CODE = re.compile(
    r"""
      //[^\n]*
    | /\*.*?(?:\*/|\Z)
    | "{3} (?:\\.|[^\\])*? (?:"{3}|\Z)
    | " (?:\\.|[^"\\\n])* "?
    | ' (?:\\.|[^'\\\n])* '?
    """,
    re.DOTALL | re.VERBOSE,
)
_PACKAGE = re.compile(r"(?<![\w$])package\s+([\w$.\s]+);")
_LANDMARK = re.compile(
    r"""
      (?<![\w$.]) (?:
          (?P<public> public ) (?![\w$])
        | (?:class|interface|enum) \s+ (?P<type> [\w$]+ )
        | record \s+ (?P<record> [\w$]+ ) (?=\s*[(<])
        | (?P<main> void \s+ main \s* \( [^(),]* String [^(),]* [\[.] [^(),]* \) )
      )
    | [{}();]
    """,
    re.VERBOSE,
)


class Outline(NamedTuple):
    """What a source file declares."""

    public_type: str | None
    """The top-level public type, after which javac wants the file to be named."""
    types: list[str]
    """Full names of the top-level types, the public one first."""
    mains: list[str]
    """Binary names of the types that have `main`, the likeliest first."""


def outline(source: str) -> Outline:
    """Scan a source file. Invalid code gives an arbitrary answer; javac then reports the error."""
    code = _NOT_CODE.sub(" ", source)
    package = _PACKAGE.search(code)
    prefix = "".join(package[1].split()) + "." if package else ""
    public_type, types, mains = _declarations(code)
    types.sort(key=lambda name: name != public_type)
    mains.sort(key=lambda name: (name != public_type, name != "Main", name.count("$")))
    return Outline(public_type, [prefix + t for t in types], [prefix + m for m in mains])


def _declarations(code: str) -> tuple[str | None, list[str], list[str]]:
    public_type, types, mains = None, [], []
    enclosing: list[str] = []  # A type's name for its body, and "" for any other bracket.
    is_public, pending, pending_depth = False, "", 0
    for match in _LANDMARK.finditer(code):
        token, name = match[0], match["type"] or match["record"]
        if name:
            pending, pending_depth = name, len(enclosing)
            if not enclosing:
                types.append(name)
                public_type = public_type or (name if is_public else None)
        elif match["main"] and enclosing and all(enclosing):
            mains.append("$".join(enclosing))
        elif token == "{" and pending and len(enclosing) == pending_depth:
            enclosing.append(pending)
            is_public, pending = False, ""
        elif token in ("{", "("):
            enclosing.append("")
        elif token in ("}", ")"):
            del enclosing[-1:]
        elif not enclosing:
            is_public = token == "public"
    return public_type, types, mains


def main_class(outlines: list[Outline]) -> str:
    """The class to launch, preferring the job's own file. If none has `main`, the JVM says so."""
    mains = [name for file in outlines for name in file.mains]
    return next(iter(mains + outlines[0].types), "Main")


def compile_job(options: list[str], sources: list[Path]) -> int:
    """Run javac and write the launch file. Returns javac's exit code."""
    contents = [path.read_bytes() for path in sources]
    outlines = [outline(content.decode(errors="replace")) for content in contents]
    code = sources[0]
    renamed = BUILD / "source" / f"{outlines[0].public_type or code.stem}.java"
    renamed.parent.mkdir(parents=True, exist_ok=True)
    # Some Windows editors start a file with a byte order mark, which javac refuses.
    renamed.write_bytes(contents[0].removeprefix(b"\xef\xbb\xbf"))

    classes = str(BUILD / "classes")
    class_path = os.pathsep.join([classes, ".", *sorted(map(str, Path().rglob("*.jar")))])
    # With the classes as its source path, javac cannot pick up the code again under its old name.
    paths = ["-d", classes, "-classpath", class_path, "-sourcepath", classes]
    javac = subprocess.run(
        ["javac", *options, *paths, renamed, *sources[1:]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    sys.stderr.buffer.write(javac.stdout.replace(bytes(renamed), bytes(code)))
    launch = ["-classpath", class_path, main_class(outlines)]
    (BUILD / "launch").write_text("".join(_quoted(word) + "\n" for word in launch), "utf-8")
    return javac.returncode


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


if __name__ == "__main__":
    first = next(at for at, word in enumerate(sys.argv) if word.endswith(".java"))
    sys.exit(compile_job(sys.argv[1:first], [Path(word) for word in sys.argv[first:]]))
