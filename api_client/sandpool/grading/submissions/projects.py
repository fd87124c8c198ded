"""Makes a C, C++ or Java project build with one plain compiler command, as it did in an IDE."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname, join, normpath, relpath

from sandpool.grading.submissions.files import MAX_FILES, Files
from sandpool.grading.submissions.normalize import HEADERS

C_FAMILY = (".c", ".cpp", ".cc", ".cxx")
COMPILED = (*C_FAMILY, ".java")

_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_MAIN = re.compile(rb"(?P<type>\b(?:int|void|signed|auto|int32_t)\s+|^)main\s*\(", re.MULTILINE)
_TEST_LIBRARY = re.compile(
    rb"^[ \t]*(?:import[ \t]+(?:static[ \t]+)?(?:org\.junit|junit|org\.testng)\."
    rb"|#[ \t]*include[ \t]*[<\"](?:gtest|gmock|catch2|criterion|CUnit)/)",
    re.MULTILINE,
)
_INCLUDE = re.compile(rb'(#[ \t]*include[ \t]*"([^"\n]{1,200}))"')


def has_main(files: Files, path: str) -> bool:
    return _MAIN.search(_COMMENT.sub(b" ", files.contents[path])) is not None


def make_way_for_driver(files: Files, sources: list[str]) -> None:
    """Rename the student's `main` functions, which would clash with the assignment's."""
    for number, path in enumerate(sources):
        if path.endswith(C_FAMILY) and has_main(files, path):
            own = _MAIN.sub(rb"\g<type>unused_main_%d(" % number, files.contents[path])
            files.contents[path] = own
            files.note(f"The main function in {path} gave way to the assignment's own.")


def prepare_build(files: Files, entry: str, extensions: tuple[str, ...]) -> None:
    """Every file with one of `extensions` is compiled, so drop those that break the build."""
    for path in files.ending_in(*extensions):
        if path != entry and (why := _breaks_the_build(files, path, entry)):
            del files.contents[path]
            files.note(f"Left out {path}, which {why}.")
    if entry.endswith(C_FAMILY):
        _forward_headers(files.contents, (*extensions, *HEADERS))
        _compile_included_sources_once(files.contents, (*extensions, *HEADERS))


def _breaks_the_build(files: Files, path: str, entry: str) -> str:
    if basename(path) == "module-info.java":
        return "is not needed here"
    if _TEST_LIBRARY.search(_COMMENT.sub(b" ", files.contents[path])):
        return "needs a test library"
    # Any number of Java classes may have a `main`, but not two copies of one class.
    clashes = path.endswith(C_FAMILY) or basename(path) == basename(entry)
    return "has a second main function" if clashes and has_main(files, path) else ""


def _includes(contents: dict[str, bytes], code: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for path in [path for path in contents if path.endswith(code)]:
        for name in dict.fromkeys(found[2] for found in _INCLUDE.finditer(contents[path])):
            yield path, name.decode(errors="replace")


def _forward_headers(contents: dict[str, bytes], code: tuple[str, ...]) -> None:
    """Add forwarding headers for includes that rely on an IDE's path, or on ignoring case."""
    headers = {path.lower(): path for path in contents if path.endswith(HEADERS)}
    by_name: dict[str, list[str]] = {}
    for key in headers:
        by_name.setdefault(basename(key), []).append(key)
    for path, name in _includes(contents, code):
        beside, at_top = normpath(join(dirname(path), name)), normpath(name)
        if beside in contents or at_top in contents or len(contents) >= 2 * MAX_FILES:
            continue
        spelled = beside if beside.lower() in headers else at_top
        alike = by_name.get(basename(spelled).lower(), [])
        found = [key for key in alike if key == spelled.lower()]
        found = found or [key for key in alike if key.endswith(f"/{spelled.lower()}")]
        if len(found) == 1:  # Not a copy, which `#pragma once` might take for another header.
            target = relpath(f"/{headers[found[0]]}", f"/{dirname(spelled)}")
            contents[spelled] = f'#include "{target}"\n'.encode()


def _compile_included_sources_once(contents: dict[str, bytes], code: tuple[str, ...]) -> None:
    """Rename included sources to `.inc`, so that they are not also compiled by themselves."""

    def renamed(found: re.Match[bytes]) -> bytes:
        is_source = found[2].decode(errors="replace").endswith(C_FAMILY)
        return found[1] + b'.inc"' if is_source else found[0]

    included = {basename(name) for _, name in _includes(contents, code) if name.endswith(C_FAMILY)}
    for path in [path for path in contents if path.endswith(code)]:
        data = _INCLUDE.sub(renamed, contents.pop(path))
        contents[f"{path}.inc" if basename(path) in included else path] = data
