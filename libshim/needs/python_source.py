"""Parses a package's Python source, and walks the part of it that is for one operating system.

Source only says what is worth importing, and which libraries are named. An import says the rest.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from libshim.model.platform import System

_SYSTEM_WORDS = {
    "linux": re.compile(r"linux2?|posix"),
    "windows": re.compile(r"win(32|64|dows|api)?|nt"),
    "other": re.compile(
        r"darwin|mac(osx?)?|osx|cocoa|cygwin|msys|\w*bsd\d*|sunos5?|solaris|aix|android|ios|java"
    ),
}
_MAX_SOURCE_BYTES = 4 << 20  # A larger file is generated data.


def parse_source_file(path: str | Path) -> ast.Module | None:
    """Return a file's syntax tree, or None if it is unreadable or for a newer Python than ours."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read(_MAX_SOURCE_BYTES))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def list_nodes(tree: ast.AST) -> list[ast.AST]:
    """Return the nodes that `ast.walk` yields, but for `Load` and `Store`, in half its time."""
    nodes = [tree]
    for node in nodes:
        nodes += _list_all_children(node)
    return nodes


def walk_source(tree: ast.AST, system: System) -> Iterator[tuple[ast.AST, bool]]:
    """Yield each node in the order of the source, and whether it is inside a `try` or a `with`.

    What only another system runs is left out.
    """
    pending = [(tree, False)]
    while pending:
        node, is_guarded = pending.pop()
        yield node, is_guarded
        is_guarded = is_guarded or isinstance(node, ast.Try | ast.With)
        for child in reversed(_list_children(node, system)):
            pending.append((child, is_guarded))


def name_of_node(node: ast.AST) -> str:
    """Return the last part of a dotted name, or nothing for any other expression."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def find_string_literals(nodes: Iterable[ast.AST]) -> list[str]:
    """Return the text of each of these nodes that is a string literal."""
    texts = []
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
    return texts


def is_named_for_another_system(name: str, system: System) -> bool:
    """Say whether a name such as `pkg.backends._macos` mentions a system, and not `system`."""
    systems = _find_named_systems(re.split(r"[\W_]+", name))
    return bool(systems) and system not in systems


def list_dict_items(node: ast.Dict, system: System) -> list[tuple[ast.expr | None, ast.expr]]:
    """Return the keys and values of a dictionary, without an item such as `"darwin": ...`."""
    items = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None or _find_named_systems(find_string_literals([key])) <= {system}:
            items.append((key, value))
    return items


def _find_named_systems(words: Iterable[str]) -> set[str]:
    """Return the keys of `_SYSTEM_WORDS` for the systems that any of these words stands for."""
    systems = set()
    for word in words:
        for system, pattern in _SYSTEM_WORDS.items():
            if pattern.fullmatch(word.lower()):
                systems.add(system)
    return systems


def _list_children(node: ast.AST, system: System) -> list[ast.AST]:
    """Return the children of a node, without those that are for another system."""
    if isinstance(node, ast.If | ast.IfExp):
        return _list_branches(node, system)
    if isinstance(node, ast.Dict):
        return [part for item in list_dict_items(node, system) for part in item if part]
    name = None
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        name = node.name
    elif isinstance(node, ast.keyword):
        name = node.arg
    if name and is_named_for_another_system(name, system):
        return []
    return _list_all_children(node)


def _list_all_children(node: ast.AST) -> list[ast.AST]:
    """Return the children of a node, without the `ctx` that says if a name is read or written."""
    children = []
    for field in node._fields:
        value = getattr(node, field)
        if isinstance(value, list):
            children += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and field != "ctx":
            children.append(value)
    return children


def _list_branches(node: ast.If | ast.IfExp, system: System) -> list[ast.AST]:
    """Return the test and the branch that is taken, or both branches if reading cannot tell."""
    outcome = _evaluate_condition(node.test, system)
    children: list[ast.AST] = [node.test]
    for branch, taken_if in ((node.body, True), (node.orelse, False)):
        if outcome in (None, taken_if):
            children += branch if isinstance(branch, list) else [branch]
    return children


def _evaluate_condition(test: ast.expr, system: System) -> bool | None:
    """Return the value of a test of the operating system or of `__name__`, or else None."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        operand = _evaluate_condition(test.operand, system)
        if operand is None:
            return None
        return not operand
    if isinstance(test, ast.BoolOp):
        return _evaluate_and_or(test, system)

    words = find_string_literals(ast.walk(test))
    systems = _find_named_systems(words)
    if not systems and words != ["__main__"]:
        return None
    is_negative = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq | ast.NotIn)
    return (system in systems) != is_negative


def _evaluate_and_or(test: ast.BoolOp, system: System) -> bool | None:
    """Return the value of an `and` or an `or`, which one known operand may be enough to decide."""
    operands = {_evaluate_condition(value, system) for value in test.values}
    deciding_value = isinstance(test.op, ast.Or)
    if deciding_value in operands:
        return deciding_value
    if None in operands:
        return None
    return not deciding_value
