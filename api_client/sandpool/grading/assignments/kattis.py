"""Reads pass-fail Kattis problem packages, in the legacy and the 2025-09 format."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from sandpool import Compare, InvalidJob
from sandpool.formatting import MIB
from sandpool.grading.assignments.config import MAX_TIMEOUT_S, AssignmentConfig
from sandpool.grading.assignments.model import (
    Assignment,
    IoTest,
    StaffFile,
    StaffProgram,
    Timing,
    Tree,
    weighted,
)
from sandpool.grading.assignments.pairs import as_unix_text, find_pairs
from sandpool.grading.errors import GradingError, some
from sandpool.text import decode_text

FILE_NAME = "problem.yaml"
_LEGACY = ("legacy", "legacy-icpc")
_CURRENT = ("2025-09", "2023-07-draft", "2023-07")
"""The last two are what 2025-09 was called before its release."""
_KEY = re.compile(r"(?m)^[ \xa0]*\w+:[ \xa0]*")
_TOLERANCES = {
    "float_absolute_tolerance": ("abs_tolerance",),
    "float_relative_tolerance": ("rel_tolerance",),
    "float_tolerance": ("abs_tolerance", "rel_tolerance"),
}


def read_package(tree: Tree, name: str, config: AssignmentConfig) -> Assignment:
    """Settings in `config` override the package's own."""
    package = _Package(tree)
    package.check_supported()
    checker = package.validator()
    limits = {key: getattr(config, key) or own for key, own in package.limits().items()}
    config = config.model_copy(update=limits)
    tests = list(package.tests(config.compare, has_checker=bool(checker or config.checker)))
    return Assignment(
        title=config.title or package.title() or name,
        config=config,
        tests=[*weighted(tests, config)],
        checker=checker,
        timing=None if config.timeout_s else package.timing(),
    )


def _default_validator(flags: list[str]) -> Compare:
    how: dict[str, Any] = {"mode": "tokens", "ignore_case": True}
    rest = iter(flags)
    for flag in rest:
        if flag == "case_sensitive":
            how["ignore_case"] = False
        elif flag == "space_change_sensitive":
            how["exact_spacing"] = True
        elif flag in _TOLERANCES:
            how |= {"mode": "float", **dict.fromkeys(_TOLERANCES[flag], next(rest, ""))}
        else:
            raise GradingError(f"The default validator has no flag {flag[:60]!r}; remove it.")
    try:
        return Compare(**how)
    except InvalidJob:
        raise GradingError(
            f"In the validator flags {' '.join(flags)[:120]!r}, a tolerance has no number of "
            "zero or more after it; add one."
        ) from None


class _Package:
    """A package's files and YAML settings."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._constants: dict[str, Any] = {}
        self._tables: dict[str, dict[str, Any]] = {}
        self._problem = self._yaml(FILE_NAME)
        self._constants = _table(self._problem, "constants")
        self._limits = _table(self._problem, "limits")
        version = _scalar(self._problem, "problem_format_version") or "legacy"
        if version not in _LEGACY + _CURRENT:
            raise GradingError(
                f"{FILE_NAME} is in format {version[:40]!r}; convert it to legacy or 2025-09."
            )
        self._legacy = version in _LEGACY

    def title(self) -> str:
        names = self._problem.get("name")
        if isinstance(names, dict):
            return _scalar(names, "en" if "en" in names else next(iter(names), ""))
        return _scalar(self._problem, "name")

    def check_supported(self) -> None:
        kinds = [*_words(self._problem, "type"), *_words(self._problem, "validation")]
        if others := [kind for kind in kinds if kind not in ("pass-fail", "default", "custom")]:
            raise GradingError(
                f"{FILE_NAME} marks this problem as {some(others)}, and only pass-fail packages "
                "can be graded; use its .in and .ans files as a plain folder of tests instead."
            )
        if any(path.startswith("include/") for path in self._tree):
            raise GradingError(
                "This package adds code from include/ to submissions, which is not supported; "
                "move those files up, and name them in `support_files` in assignment.toml."
            )

    def limits(self) -> dict[str, Any]:
        return {
            "timeout_s": min(_positive(self._limits, "time_limit", 0), MAX_TIMEOUT_S) or None,
            "memory_mb": max(8, int(_positive(self._limits, "memory", 2048))),
            # All output is judged, up to ten times `output_bytes`.
            "output_bytes": max(MIB, int(_positive(self._limits, "output", 8) * MIB / 8)),
        }

    def timing(self) -> Timing:
        solutions = self._programs("submissions/accepted/")
        if not solutions:
            raise GradingError(
                "This package has no time limit, and nothing in submissions/accepted/ to derive "
                "one from; give --timeout."
            )
        if self._legacy:
            return Timing(solutions, _positive(self._limits, "time_multiplier", 5), 1)
        multiplier = _positive(_table(self._limits, "time_multipliers"), "ac_to_time_limit", 2)
        return Timing(solutions, multiplier, _positive(self._limits, "time_resolution", 1))

    def validator(self) -> StaffProgram | None:
        if not self._legacy and (files := self._sources("output_validator/")):
            return StaffProgram("output_validator", files)
        found = self._programs("output_validators/")
        if self._legacy and "custom" not in _words(self._problem, "validation"):
            return None
        if len(found) > 1 or (self._legacy and not found):
            raise GradingError(
                f"output_validators/ holds {len(found)} programs; leave exactly one there."
            )
        return found[0] if found else None

    def tests(self, compare: Compare | None, *, has_checker: bool) -> Iterator[IoTest]:
        data = {
            path.removeprefix("data/"): content
            for path, content in self._tree.items()
            if path.startswith(("data/sample/", "data/secret/")) and ".files/" not in path
        }
        # A sample may have output to show in the statement, and no input.
        shown_only = [p for p in data if p.endswith(".ans") and f"{p[:-4]}.in" not in data]
        judged = {p: c for p, c in data.items() if p.startswith("secret/") or p not in shown_only}
        pairs = find_pairs(judged, (".ans",))
        if not pairs:
            raise GradingError("The package has no tests; add .in and .ans files to data/secret/.")
        for name, (stdin, expected) in sorted(pairs.items()):
            flags = self._validator_flags(name)
            yield IoTest(
                name,
                as_unix_text(stdin),
                as_unix_text(expected),
                compare or (Compare() if has_checker else _default_validator(flags)),
                checker_args=tuple(flags) if has_checker else (),
                args=() if self._legacy else tuple(self._inherited(name, "args")),
                files=self._under(f"data/{name}.files/"),
            )

    def _validator_flags(self, name: str) -> list[str]:
        if self._legacy:
            own = self._inherited(name, "output_validator_flags")
            return _words(self._problem, "validator_flags") + own
        return self._inherited(name, "output_validator_args")

    def _inherited(self, name: str, key: str) -> list[str]:
        parts = ["data", *name.split("/")]
        group = "testdata.yaml" if self._legacy else "test_group.yaml"
        paths = ["/".join([*parts[:end], group]) for end in range(len(parts) - 1, 0, -1)]
        for path in paths if self._legacy else [f"data/{name}.yaml", *paths]:
            if path in self._tree and key in self._yaml(path):
                return _words(self._yaml(path), key)
        return []

    def _programs(self, folder: str) -> list[StaffProgram]:
        """Each file or subfolder of `folder` is one program."""
        files = self._sources(folder)
        names = dict.fromkeys(path.partition("/")[0] for path in files)
        return [
            StaffProgram(name, self._sources(f"{folder}{name}/") or {name: files[name]})
            for name in names
            if not name.lower().startswith("readme")
        ]

    def _under(self, folder: str) -> dict[str, StaffFile]:
        return {p.removeprefix(folder): d for p, d in self._tree.items() if p.startswith(folder)}

    def _sources(self, folder: str) -> dict[str, StaffFile]:
        return {p: StaffFile(self._filled_in(data)) for p, data in self._under(folder).items()}

    def _filled_in(self, data: StaffFile) -> bytes:
        def value(found: re.Match[bytes]) -> bytes:
            given = self._constants.get(found[1].decode())
            forms = given if isinstance(given, dict) else {"value": given}
            return _scalar(forms, (found[2] or b"value").decode()).encode() or found[0]

        return re.sub(rb"\{\{(\w+)(?:\.(\w+))?\}\}", value, data.read())

    def _yaml(self, path: str) -> dict[str, Any]:
        if path not in self._tables:
            self._tables[path] = _parse_yaml(path, self._filled_in(self._tree[path]))
        return self._tables[path]


def _parse_yaml(path: str, data: bytes) -> dict[str, Any]:
    if len(data) > MIB:
        raise GradingError(f"{path} is over 1 MiB; check that it is the right file.")
    # Text pasted from a web page has no-break spaces around its keys.
    text = _KEY.sub(lambda key: key[0].replace("\xa0", " "), decode_text(data))
    try:
        # Every scalar stays text, so that a validator gets `1e-6` or `010` as it was written.
        table = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split())[:200]
        raise GradingError(f"{path} is not valid YAML ({problem}); correct it there.") from None
    if not isinstance(table, dict):
        raise GradingError(f"{path} is not a YAML mapping; write it as `key: value` lines.")
    return {key: value for key, value in table.items() if value not in ("null", "~")}


def _table(table: dict[str, Any], key: str) -> dict[str, Any]:
    value = table.get(key) or {}
    if not isinstance(value, dict):
        raise GradingError(f"In {FILE_NAME}, `{key}` is not a mapping; indent its keys below it.")
    return value


def _scalar(table: dict[str, Any], key: str) -> str:
    value = table.get(key)
    return value if isinstance(value, str) else ""


def _words(table: dict[str, Any], key: str) -> list[str]:
    value = table.get(key, "")
    if isinstance(value, str):
        return value.split()
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return value
    raise GradingError(f"In the package, `{key}` is neither text nor a list of words; correct it.")


def _positive(table: dict[str, Any], key: str, default: float) -> float:
    if not table.get(key):
        return default
    try:
        value = float(_scalar(table, key))
    except ValueError:
        value = 0
    if not (math.isfinite(value) and value > 0):
        raise GradingError(f"In {FILE_NAME}, `{key}` is not a number above zero; correct it.")
    return value
