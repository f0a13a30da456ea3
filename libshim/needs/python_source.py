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


@dataclass(frozen=True)
class CallOrImport:
    """One call or import."""

    node: ast.Call | ast.Import | ast.ImportFrom
    function: str | None  # The one that it is in. None for the module's own code.
    is_unconditional: bool  # It runs whenever that code does, and nothing swallows its failure.


def parse_source_file(path: str | Path) -> ast.Module | None:
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read(_MAX_SOURCE_BYTES))
    except (OSError, SyntaxError, ValueError, RecursionError):  # For a newer Python than ours.
        return None


def iter_calls_and_imports(
    tree: ast.Module, system: System, skips: Callable[[ast.AST], bool]
) -> Iterator[CallOrImport]:
    """Those that only another system takes are left out, and so is all inside what it `skips`."""
    pending: list[tuple[ast.AST, str | None, bool]] = [(tree, None, True)]
    while pending:
        node, function, is_sure = pending.pop()
        if isinstance(node, ast.Name | ast.Constant) or skips(node):
            continue
        if isinstance(node, ast.Call | ast.Import | ast.ImportFrom):
            yield CallOrImport(node, function, is_sure)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            function, is_sure = getattr(node, "name", "<lambda>"), True
        children = [
            (child, function, is_sure and sure)
            for child, sure in _iter_reachable_children(node, system)
        ]
        pending += reversed(children)


def find_string_literals(nodes: Iterable[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def is_for_another_system(word: str, system: System) -> bool:
    return any(p.fullmatch(word.lower()) for name, p in _SYSTEM_WORDS.items() if name != system)


def _iter_reachable_children(node: ast.AST, system: System) -> Iterator[tuple[ast.AST, bool]]:
    """Each with whether it is as sure to run as `node` is."""
    if isinstance(node, ast.If | ast.IfExp):
        holds = _evaluate_condition(node.test, system)
        yield node.test, True
        for branch, is_taken in ((node.body, True), (node.orelse, False)):
            if holds in (None, is_taken):
                children = branch if isinstance(branch, list) else [branch]
                yield from ((child, holds is not None) for child in children)
    elif isinstance(node, ast.FunctionDef):
        kept = {name for line in node.body if isinstance(line, ast.Global) for name in line.names}
        for line in node.body:  # `global LIB`, then `if not LIB:`, runs at the first call.
            is_first_call = isinstance(line, ast.If) and _is_unset_check(line.test, kept)
            yield from (
                (child, True) for child in (getattr(line, "body", ()) if is_first_call else [line])
            )
    elif isinstance(node, ast.Try):
        passes_on = all(_always_raises(handler, system) for handler in node.handlers)
        yield from ((child, passes_on) for child in node.body)
        yield from ((child, False) for child in (*node.handlers, *node.orelse, *node.finalbody))
    else:
        is_swallowed = isinstance(node, ast.With) and "suppress" in ast.dump(node.items[0])
        yield from ((child, not is_swallowed) for child in ast.iter_child_nodes(node))


def _is_unset_check(test: ast.expr, names: Collection[str]) -> bool:
    return any(ast.unparse(test) in (f"not {name}", f"{name} is None") for name in names)


def _always_raises(node: ast.AST, system: System) -> bool:
    children = (child for child, is_sure in _iter_reachable_children(node, system) if is_sure)
    return isinstance(node, ast.Raise) or any(_always_raises(child, system) for child in children)


def _evaluate_condition(test: ast.expr, system: System) -> bool | None:
    """For a test of the operating system, or of a variable that nobody has set. Else None."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return None if (holds := _evaluate_condition(test.operand, system)) is None else not holds
    if isinstance(test, ast.BoolOp):
        answers, decisive = (
            {_evaluate_condition(v, system) for v in test.values},
            isinstance(test.op, ast.Or),
        )
        return decisive if decisive in answers else None if None in answers else not decisive
    words = [text.lower() for text in find_string_literals(ast.walk(test))]
    is_ours = any(map(_SYSTEM_WORDS[system].fullmatch, words))
    if not (is_ours or any(is_for_another_system(word, system) for word in words)):
        is_switch = words and re.search(r"\b(environ|getenv)\b", ast.unparse(test))
        if not (is_switch or words == ["__main__"]):
            return None
    is_negated = isinstance(test, ast.Compare) and isinstance(
        test.ops[0], ast.NotEq | ast.NotIn | ast.Is
    )
    return is_ours != is_negated
