"""The names that a package's source gives to ctypes, cffi or `find_library`."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from libshim.model.names import library_filename
from libshim.model.platform import System
from libshim.needs.packages import PythonPackage
from libshim.needs.python_source import (
    CallOrImport,
    find_string_literals,
    is_for_another_system,
    iter_calls_and_imports,
    parse_source_file,
)

_DLOPEN_FUNCTIONS = re.compile(
    r"_*(c|py|win)dll|_*(load_?library|dlopen|find_library)", re.IGNORECASE
)
_DLOPEN_CALL_PATTERN = rb"(?i:dll|library|dlopen)\("
_FILE_NAMES = {
    "linux": re.compile(r"lib[\w.+-]+\.so(\.\d+)*", re.ASCII),
    "windows": re.compile(r"[\w.+-]+\.dll", re.ASCII | re.IGNORECASE),
}
_SHORT_NAME = re.compile(r"(?!lib)[A-Za-z][\w+-]*([-.]?\d[\d.]*)?", re.ASCII)


@dataclass(frozen=True)
class DlopenCall:
    """One library that is opened, under whichever of its names is found first."""

    names: tuple[str, ...]  # Empty for a path that is worked out at run time.
    path_file_names: frozenset[str]  # The file names among all the text that goes into that path.
    file: Path
    function: str | None  # The one that it is in. None for the module's own code.
    is_fatal: bool  # That code fails without it.
    uses_find_library: bool = False


@dataclass
class _PythonSourceFile:
    """Few files open anything, so each is looked at only as far as a question needs."""

    path: Path
    text: bytes
    system: System

    def find_calls(self, expression: bytes) -> list[CallOrImport]:
        """Those around the lines that match."""
        if not (re.search(expression, self.text) and self._tree):
            return []
        is_match = re.compile(expression).search
        lines = [number for number, line in enumerate(self.text.splitlines(), 1) if is_match(line)]

        def is_elsewhere(node: Any) -> bool:
            if not hasattr(node, "lineno") or getattr(node, "decorator_list", None):
                return False
            return bisect_left(lines, node.lineno) == bisect_right(lines, node.end_lineno)

        steps = iter_calls_and_imports(self._tree, self.system, is_elsewhere)
        return [step for step in steps if isinstance(step.node, ast.Call)]

    @cached_property
    def assignments(self) -> Mapping[str, list[ast.expr]]:
        """All that is ever assigned to each variable."""
        values: defaultdict[str, list[ast.expr]] = defaultdict(list)
        for node in self._nodes:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                values[node.targets[0].id].append(node.value)
            elif isinstance(node, ast.For | ast.comprehension) and isinstance(
                node.target, ast.Name
            ):
                values[node.target.id].append(node.iter)
        return values

    @cached_property
    def has_raise(self) -> bool:
        return any(isinstance(node, ast.Raise) for node in self._nodes)

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(self._tree)) if self._tree else []

    @cached_property
    def _tree(self) -> ast.Module | None:
        return parse_source_file(self.path)


class DlopenScanner:
    def __init__(self, package: PythonPackage, system: System) -> None:
        site = package.location.parent
        self._files = [
            _PythonSourceFile(path, text, system)
            for path, text in iter_ffi_sources(package)
            if not _is_named_for_another_system(path.relative_to(site), system)
        ]

    def __iter__(self) -> Iterator[DlopenCall]:
        for file in self._files:
            yield from _iter_dlopen_calls(file)

    def find_failing_imports(self, opening: DlopenCall) -> set[Path]:
        """The files whose import fails without it. Functions are known by their names alone."""
        if not (opening.is_fatal and opening.function):
            return {opening.file} if opening.is_fatal else set()
        functions, files = [opening.function], set()
        for function in functions:
            name = function.lstrip("_")
            for file in self._files:
                calls = file.find_calls(re.escape(name.encode()) + rb"\(")
                callers = {
                    s.function for s in calls if s.is_unconditional and _callee_name(s.node) == name
                }
                files |= {file.path} if None in callers else set()
                functions += sorted(
                    caller for caller in callers if caller and caller not in functions
                )
        return files


def iter_ffi_sources(package: PythonPackage) -> Iterator[tuple[Path, bytes]]:
    """The few files that mention a foreign function interface at all."""
    for path in package.sources:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            text = file.readall()
            if b"ctypes" in text or b"dlopen" in text:
                yield Path(path), text


def _is_named_for_another_system(path: Path, system: System) -> bool:
    return any(is_for_another_system(word, system) for word in re.split(r"[\W_]+", str(path)))


def _callee_name(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", "")).lstrip("_")


def _iter_dlopen_calls(file: _PythonSourceFile) -> Iterator[DlopenCall]:
    inner: set[ast.AST] = set()  # `CDLL(find_library("x"))` is one opening, and not two.
    for step in file.find_calls(_DLOPEN_CALL_PATTERN):
        call = step.node
        if (
            not (isinstance(call, ast.Call) and _DLOPEN_FUNCTIONS.fullmatch(_callee_name(call)))
            or call in inner
        ):
            continue
        parts = [
            node
            for argument in call.args
            for node in _collect_contributing_nodes(argument, file.assignments)
        ]
        inner.update(node for argument in call.args for node in ast.walk(argument))
        names = sorted(
            dict.fromkeys(_iter_library_names(call, file.assignments, file.system)),
            key=lambda n: n[-3:] == ".so",
        )
        # A wrapper's flag, such as `allow_fail=True`.
        may_fail = any(re.search("fail|optional", keyword.arg or "") for keyword in call.keywords)
        words = frozenset(text.rpartition("/")[2].lower() for text in find_string_literals(parts))
        # `find_library` answers None, which matters only if somebody then raises an error.
        is_fatal = (
            step.is_unconditional
            and not may_fail
            and (_callee_name(call) != "find_library" or file.has_raise)
        )
        is_searched = any(_callee_name(node) == "find_library" for node in (call, *parts))
        yield DlopenCall(tuple(names), words, file.path, step.function, is_fatal, is_searched)


def _collect_contributing_nodes(
    node: ast.AST, values: Mapping[str, list[ast.expr]]
) -> list[ast.AST]:
    """Every part of an expression, and of those that its variables are given."""
    found, seen = list(ast.walk(node)), set()
    for part in found:
        if isinstance(part, ast.Name) and part.id not in seen:
            seen.add(part.id)
            found += (inner for value in values.get(part.id, ()) for inner in ast.walk(value))
    return found


def _iter_library_names(
    call: ast.Call, values: Mapping[str, list[ast.expr]], system: System
) -> Iterator[str]:
    """Only whole literals, and not those that are joined to a folder or to a version."""
    callee = _callee_name(call)
    takes_short = callee in ("find_library", "dlopen") and len(call.args) == 1
    pending: list[tuple[ast.AST, bool]] = [(argument, takes_short) for argument in call.args]
    seen = set()
    for node, is_short in pending:
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            if _FILE_NAMES[system].fullmatch(text):
                yield text
            elif is_short and _SHORT_NAME.fullmatch(text):
                yield library_filename(text, system)
        elif isinstance(node, ast.Name) and (node.id, is_short) not in seen:
            seen.add((node.id, is_short))
            pending += ((value, is_short) for value in values.get(node.id, ()))
        elif isinstance(node, ast.Tuple | ast.List | ast.BoolOp | ast.IfExp):
            pending += ((child, is_short) for child in ast.iter_child_nodes(node))
        elif isinstance(node, ast.Call) and _callee_name(node) == "find_library":
            pending += ((argument, True) for argument in node.args)
