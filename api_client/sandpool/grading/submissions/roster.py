"""Sorts the files of a download by student."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from sandpool.grading import archives
from sandpool.grading.archives import Entry
from sandpool.grading.errors import GradingError
from sandpool.grading.text import natural

MAX_ENTRIES = 500_000
MAX_STUDENTS = 20_000

Origin = Literal["canvas", "moodle", "plain"]

_CANVAS_FILE = r"(?:\d+_(?P<file>.+)|(?P<page>(?:text|link)\.html))"
_CANVAS = (
    re.compile(rf"(?P<late>LATE_)?(?P<name>anon)_(?P<id>[A-Za-z0-9]+)_{_CANVAS_FILE}"),
    re.compile(rf"(?P<name>[\w-]*?)(?P<late>_LATE|_late)?_(?P<id>\d+)_{_CANVAS_FILE}"),
)
_MOODLE = re.compile(
    r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_(?:file|onlinetext|[a-z]+)_?(?P<file>.*)"
)
_EXTENSION = re.compile(r"(\.tar|\.(py|c|cpp|java|js)(?=\.txt$))?\.\w{1,8}$", re.IGNORECASE)


@dataclass
class Submission:
    student: str
    id: str
    origin: Origin
    late: bool = False
    entries: list[Entry] = field(default_factory=list)
    """With paths inside the submission."""


class _Label(NamedTuple):
    student: str
    id: str
    origin: Origin
    path: str
    late: bool = False


@contextmanager
def open_submissions(path: Path, skip: Collection[Path] = ()) -> Iterator[list[Submission]]:
    """Their files are read on demand, and only inside this context."""
    with ExitStack() as cleanup:
        entries = list(islice(_entries(path, skip, cleanup), MAX_ENTRIES + 1))
        if len(entries) > MAX_ENTRIES:
            raise GradingError(f"{path} holds over {MAX_ENTRIES} files; grade it in parts.")
        submissions = by_student(entries, path.stem)
        if not submissions:
            raise GradingError(f"{path} holds no submissions; check the path.")
        if len(submissions) > MAX_STUDENTS:
            raise GradingError(f"{path} holds over {MAX_STUDENTS} submissions; grade it in parts.")
        yield submissions


def by_student(entries: list[Entry], download_name: str = "") -> list[Submission]:
    found: dict[tuple[str, str], Submission] = {}
    for entry in _unwrapped([e for e in entries if _counts(e)], download_name):
        label = _label(entry.path)
        new = Submission(label.student, label.id, label.origin)
        submission = found.setdefault((label.student, label.id), new)
        submission.late |= label.late
        if not entry.is_folder:
            submission.entries.append(entry.at(label.path))
    return sorted(found.values(), key=lambda each: (natural(each.student), natural(each.id)))


def _entries(path: Path, skip: Collection[Path], cleanup: ExitStack) -> Iterator[Entry]:
    if not path.exists():
        raise GradingError(f"There are no submissions at {path}; check the path.")
    try:
        if path.is_dir():
            yield from archives.folder_entries(
                path.resolve(), lambda child: child not in skip, follow_links=False
            )
        elif path.suffix.lower() == ".zip":
            yield from archives.zip_entries(cleanup.enter_context(archives.open_zip(path)))
        else:
            yield Entry(path.name, lambda: path.open("rb"))
    except archives.Unreadable as error:
        raise GradingError(f"{path} {error}; download it again.") from None
    except OSError as error:
        raise GradingError(f"Cannot read {path} ({error.strerror}); check it.") from None


def _counts(entry: Entry) -> bool:
    """A student who sent nothing but clutter is still a student."""
    top = entry.path.partition("/")[0]
    return (_label(top).origin != "plain" and not top.startswith(".")) or not archives.is_clutter(
        top
    )


def _unwrapped(entries: list[Entry], download_name: str) -> list[Entry]:
    """One folder at the top is a wrapper, unless it looks like the only student's."""
    tops = {entry.path.partition("/")[0] for entry in entries}
    if len(tops) != 1 or _label(top := min(tops)).origin != "plain":
        return entries
    inner = [entry.at(entry.path.partition("/")[2]) for entry in entries]
    inner = [entry for entry in inner if entry.path and _counts(entry)]
    children = {"".join(entry.path.partition("/")[:2]) for entry in inner}
    is_wrapper = (
        any(_label(child).origin != "plain" for child in children)
        or (len(children) > 1 and all(child.lower().endswith(("/", ".zip")) for child in children))
        or (len(children) > 1 and top == download_name)
        or "submissions" in top.lower()
    )
    return _unwrapped(inner, download_name) if inner and is_wrapper else entries


def _label(path: str) -> _Label:
    top, slash, rest = path.partition("/")
    if found := _MOODLE.fullmatch(top):
        return _Label(
            found["name"], found["id"], "moodle", (found["file"] + slash + rest).lstrip("/")
        )
    for pattern in _CANVAS:
        if found := pattern.fullmatch(top):
            inside = (found["file"] or found["page"]) + slash + rest
            name = found["name"] or found["id"]
            return _Label(name, found["id"], "canvas", inside, bool(found["late"]))
    if slash:
        return _Label(top or path, "", "plain", rest)
    return _Label(_EXTENSION.sub("", top) or top, "", "plain", top)
