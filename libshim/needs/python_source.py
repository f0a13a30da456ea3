"""What a package's Python source does when it is imported, as far as reading can tell."""

import ast
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from libshim.model.platform import System

_SYSTEM_WORDS = {
    "linux": re.compile(r"linux2?|posix"),
    "windows": re.compile(r"win(32|dows)?|nt"),
    "other": re.compile(r"darwin|mac(os)?|osx|cygwin|msys|\w*bsd\d*|sunos5?|aix|android|ios|java"),
}
_MAX_SOURCE_BYTES = 4 << 20  # A larger file is generated data.

# The children of a node, each with whether it is as sure to run as that node is.
_Children = Iterator[tuple[ast.AST, bool]]


@dataclass(frozen=True)
class CallOrImport:
    """One call or import, and the conditions under which it runs."""

    node: ast.Call | ast.Import | ast.ImportFrom
    function: str | None  # The one that it is in. None for the module's own code.
    is_unconditional: bool  # It runs whenever that code does, and nothing swallows its failure.


def parse_source_file(path: str | Path) -> ast.Module | None:
    """Return a file's syntax tree, or None if it is unreadable or for a newer Python than ours."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read(_MAX_SOURCE_BYTES))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def iter_calls_and_imports(
    tree: ast.Module, system: System, should_skip: Callable[[ast.AST], bool]
) -> Iterator[CallOrImport]:
    """Yield a module's calls and imports, in the order of the source.

    Branches that only another system takes are left out, and so is everything inside a node for
    which `should_skip` is true.
    """
    pending: list[tuple[ast.AST, str | None, bool]] = [(tree, None, True)]
    while pending:
        node, function, is_unconditional = pending.pop()
        if isinstance(node, ast.Name | ast.Constant) or should_skip(node):
            continue
        if isinstance(node, ast.Call | ast.Import | ast.ImportFrom):
            yield CallOrImport(node, function, is_unconditional)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            function = getattr(node, "name", "<lambda>")
            is_unconditional = True
        children = list(_iter_reachable_children(node, system))
        for child, always_runs in reversed(children):
            pending.append((child, function, is_unconditional and always_runs))


def find_string_literals(nodes: Iterable[ast.AST]) -> list[str]:
    """Return the text of each of these nodes that is a string literal."""
    texts = []
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
    return texts


def is_for_another_system(word: str, system: System) -> bool:
    """Say whether a word, such as `darwin`, names an operating system other than `system`."""
    for name, pattern in _SYSTEM_WORDS.items():
        if name != system and pattern.fullmatch(word.lower()):
            return True
    return False


def _iter_reachable_children(node: ast.AST, system: System) -> _Children:
    """Yield the children of a node that can run on `system`."""
    if isinstance(node, ast.If | ast.IfExp):
        yield from _iter_children_of_if(node, system)
    elif isinstance(node, ast.FunctionDef):
        yield from _iter_children_of_function(node)
    elif isinstance(node, ast.Try):
        yield from _iter_children_of_try(node, system)
    else:
        swallows_errors = isinstance(node, ast.With) and "suppress" in ast.dump(node.items[0])
        for child in ast.iter_child_nodes(node):
            yield child, not swallows_errors


def _iter_children_of_if(node: ast.If | ast.IfExp, system: System) -> _Children:
    """Yield the test and the branch that is taken, or both branches if reading cannot tell."""
    outcome = _evaluate_condition(node.test, system)
    yield node.test, True
    for branch, taken_if in ((node.body, True), (node.orelse, False)):
        if outcome in (None, taken_if):
            children = branch if isinstance(branch, list) else [branch]
            for child in children:
                yield child, outcome is not None


def _iter_children_of_function(function: ast.FunctionDef) -> _Children:
    """Yield a function's statements.

    After `global LIB`, the body of `if not LIB:` runs at the first call, so it is sure to run.
    """
    global_names = set()
    for statement in function.body:
        if isinstance(statement, ast.Global):
            global_names.update(statement.names)
    for statement in function.body:
        if isinstance(statement, ast.If) and _is_unset_check(statement.test, global_names):
            for child in statement.body:
                yield child, True
        else:
            yield statement, True


def _iter_children_of_try(node: ast.Try, system: System) -> _Children:
    """Yield the parts of a `try`. Its body is unconditional only if every handler raises."""
    passes_errors_on = all(_always_raises(handler, system) for handler in node.handlers)
    for statement in node.body:
        yield statement, passes_errors_on
    for child in (*node.handlers, *node.orelse, *node.finalbody):
        yield child, False


def _is_unset_check(test: ast.expr, names: Collection[str]) -> bool:
    """Say whether a test is `not NAME` or `NAME is None`, for one of these names."""
    return any(ast.unparse(test) in (f"not {name}", f"{name} is None") for name in names)


def _always_raises(node: ast.AST, system: System) -> bool:
    """Say whether running a node is sure to reach a `raise`."""
    if isinstance(node, ast.Raise):
        return True
    for child, always_runs in _iter_reachable_children(node, system):
        if always_runs and _always_raises(child, system):
            return True
    return False


def _evaluate_condition(test: ast.expr, system: System) -> bool | None:
    """Return the value of a condition on `system`, or None if reading cannot tell."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        operand = _evaluate_condition(test.operand, system)
        if operand is None:
            return None
        return not operand
    if isinstance(test, ast.BoolOp):
        return _evaluate_and_or(test, system)
    return _evaluate_simple_condition(test, system)


def _evaluate_and_or(test: ast.BoolOp, system: System) -> bool | None:
    """Return the value of an `and` or an `or`, which one known operand may be enough to decide."""
    operands = {_evaluate_condition(value, system) for value in test.values}
    deciding_value = isinstance(test.op, ast.Or)
    if deciding_value in operands:
        return deciding_value
    if None in operands:
        return None
    return not deciding_value


def _evaluate_simple_condition(test: ast.expr, system: System) -> bool | None:
    """Return the value of a test of the operating system, `__name__` or an environment variable.

    Nobody is taken to have set the variable. Any other test gives None.
    """
    words = [text.lower() for text in find_string_literals(ast.walk(test))]
    if any(map(_SYSTEM_WORDS[system].fullmatch, words)):
        return not _is_negative_comparison(test)
    names_another_system = any(is_for_another_system(word, system) for word in words)
    if names_another_system or words == ["__main__"] or (words and _reads_environment(test)):
        return _is_negative_comparison(test)
    return None


def _reads_environment(test: ast.expr) -> bool:
    return bool(re.search(r"\b(environ|getenv)\b", ast.unparse(test)))


def _is_negative_comparison(test: ast.expr) -> bool:
    """Say whether a test is a `!=`, a `not in`, or an `is` (as in `is None`)."""
    if not isinstance(test, ast.Compare):
        return False
    return isinstance(test.ops[0], ast.NotEq | ast.NotIn | ast.Is)
