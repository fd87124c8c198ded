"""Cuts the hidden tests out of a file that also has visible ones.

A student can read the test file and print it, and a visible test's output is in their feedback.
"""

import ast
from collections.abc import Callable, Sequence

from sandpool.grading.assignments.model import StaffFile, UnitTest
from sandpool.grading.assignments.suites import parse
from sandpool.grading.errors import GradingError

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def without_hidden(path: str, data: StaffFile, tests: Sequence[UnitTest]) -> StaffFile:
    """The file without the hidden ones of its `tests`, and without what only they use."""
    hidden = {test.function for test in tests if test.hidden}
    shown = {test.function for test in tests if not test.hidden}
    if both := hidden & shown:
        raise GradingError(
            f"Only some parameters of {min(both)} are hidden, but its source shows them all; "
            "hide the whole function, or split it in two."
        )
    module = parse(path, data)
    used_before = _used_names(module)
    _cut_hidden(module, hidden, shown)
    while _drop_unused(module, used_before - _used_names(module), shown):
        pass
    return StaffFile(ast.unparse(module).encode())


def _cut_hidden(module: ast.Module, hidden: set[str], shown: set[str]) -> None:
    classes = [node for node in ast.walk(module) if isinstance(node, ast.ClassDef)]
    bases = {ast.unparse(base) for node in classes for base in node.bases}

    def only_hidden(selects: Callable[[str], bool]) -> bool:
        return any(map(selects, hidden)) and not any(map(selects, shown))

    def must_go(node: _Definition, prefix: str, in_a_base: bool) -> bool:
        name = prefix + node.name
        if isinstance(node, ast.ClassDef):
            cut(node, f"{name}::", node.name in bases)
            return node.name not in bases and only_hidden(lambda id: id.startswith(f"{name}::"))
        if in_a_base:  # Its methods run under the names of its subclasses too.
            return only_hidden(lambda id: id.endswith(f"::{node.name}"))
        return name in hidden

    def cut(scope: ast.Module | ast.ClassDef, prefix: str, is_base: bool) -> None:
        scope.body = [
            node
            for node in scope.body
            if not (isinstance(node, _Definition) and must_go(node, prefix, is_base))
        ] or [ast.Pass()]

    cut(module, "", False)


def _used_names(module: ast.Module) -> set[str]:
    """Every name in use, including arguments and strings, which can name fixtures."""
    used = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
        elif isinstance(node, ast.Attribute):
            used.add(node.attr)
        elif isinstance(node, ast.arg):
            used.add(node.arg)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            used.add(node.value)
    return used


def _drop_unused(module: ast.Module, unused: set[str], shown: set[str]) -> bool:
    unused = unused - {part for test in shown for part in test.split("::")}
    dropped = False
    for scope in ast.walk(module):
        if isinstance(scope, ast.Module | ast.ClassDef):
            kept = [node for node in scope.body if _bound_name(node) not in unused]
            dropped |= len(kept) < len(scope.body)
            scope.body = kept or [ast.Pass()]
    return dropped


def _bound_name(node: ast.stmt) -> str | None:
    if isinstance(node, _Definition):
        by_itself = any("autouse" in ast.unparse(each) for each in node.decorator_list)
        by_itself |= node.name.lower().startswith(("setup", "teardown"))
        return None if by_itself else node.name
    if isinstance(node, ast.Import | ast.ImportFrom):
        return (node.names[0].asname or node.names[0].name) if len(node.names) == 1 else None
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        return ast.unparse(node.targets[0])
    return ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else None
