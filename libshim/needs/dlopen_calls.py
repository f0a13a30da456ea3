"""The names that a package's source gives to ctypes, cffi or `find_library`."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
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

_Assignments = Mapping[str, list[ast.expr]]  # By variable.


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
    """One source file. Few open anything, so each is looked at only as far as a question needs."""

    path: Path
    text: bytes
    system: System

    def find_calls(self, pattern: bytes) -> list[CallOrImport]:
        """Return the calls that span a line in which a regular expression matches."""
        if not (re.search(pattern, self.text) and self._tree):
            return []
        search = re.compile(pattern).search
        lines = [number for number, line in enumerate(self.text.splitlines(), 1) if search(line)]

        def spans_no_match(node: Any) -> bool:
            """Say whether a node lies wholly between the lines that match."""
            if not hasattr(node, "lineno") or getattr(node, "decorator_list", None):
                return False
            return bisect_left(lines, node.lineno) == bisect_right(lines, node.end_lineno)

        found = iter_calls_and_imports(self._tree, self.system, spans_no_match)
        return [each for each in found if isinstance(each.node, ast.Call)]

    def find_unconditional_callers(self, function: str) -> set[str | None]:
        """Return the functions that always call this one. None stands for the module's own code."""
        name = function.lstrip("_")
        callers = set()
        for call in self.find_calls(re.escape(name.encode()) + rb"\("):
            if call.is_unconditional and _callee_name(call.node) == name:
                callers.add(call.function)
        return callers

    @cached_property
    def assignments(self) -> _Assignments:
        """All that is ever assigned to each variable. For a loop's, that is what it runs over."""
        values: defaultdict[str, list[ast.expr]] = defaultdict(list)
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                target = node.targets[0]
                value = node.value
            elif isinstance(node, ast.For | ast.comprehension):
                target = node.target
                value = node.iter
            else:
                continue
            if isinstance(target, ast.Name):
                values[target.id].append(value)
        return values

    @cached_property
    def has_raise(self) -> bool:
        return any(isinstance(node, ast.Raise) for node in self._nodes)

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        if not self._tree:
            return []
        return list(ast.walk(self._tree))

    @cached_property
    def _tree(self) -> ast.Module | None:
        return parse_source_file(self.path)


class DlopenScanner:
    """The calls with which one package's source opens libraries."""

    def __init__(self, package: PythonPackage, system: System) -> None:
        site = package.location.parent
        self._files: list[_PythonSourceFile] = []
        for path, text in iter_ffi_sources(package):
            if not _is_named_for_another_system(path.relative_to(site), system):
                self._files.append(_PythonSourceFile(path, text, system))

    def __iter__(self) -> Iterator[DlopenCall]:
        for file in self._files:
            yield from _iter_dlopen_calls(file)

    def find_failing_imports(self, call: DlopenCall) -> set[Path]:
        """Return the files whose import fails if a call does.

        A call inside a function is traced back through its callers. Functions are known by their
        names alone.
        """
        if not call.is_fatal:
            return set()
        if not call.function:
            return {call.file}
        failing_files = set()
        seen = {call.function}
        pending = [call.function]
        while pending:
            function = pending.pop()
            for file in self._files:
                for caller in file.find_unconditional_callers(function):
                    if caller is None:
                        failing_files.add(file.path)
                    elif caller not in seen:
                        seen.add(caller)
                        pending.append(caller)
        return failing_files


def iter_ffi_sources(package: PythonPackage) -> Iterator[tuple[Path, bytes]]:
    """Yield the path and text of the few files that mention a foreign function interface at all."""
    for path in package.sources:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            text = file.readall()
            if b"ctypes" in text or b"dlopen" in text:
                yield Path(path), text


def _is_named_for_another_system(path: Path, system: System) -> bool:
    return any(is_for_another_system(word, system) for word in re.split(r"[\W_]+", str(path)))


def _callee_name(node: ast.AST) -> str:
    """Return the name that a call uses, without leading underscores. Other nodes have none."""
    function = getattr(node, "func", None)
    name = getattr(function, "attr", None) or getattr(function, "id", "")
    return str(name).lstrip("_")


def _iter_dlopen_calls(file: _PythonSourceFile) -> Iterator[DlopenCall]:
    """Yield the calls in a file that open a library. `CDLL(find_library("x"))` counts once."""
    inside_earlier_calls: set[ast.AST] = set()
    for found in file.find_calls(_DLOPEN_CALL_PATTERN):
        call = found.node
        if not isinstance(call, ast.Call) or call in inside_earlier_calls:
            continue
        if _DLOPEN_FUNCTIONS.fullmatch(_callee_name(call)):
            for argument in call.args:
                inside_earlier_calls.update(ast.walk(argument))
            yield _describe_call(call, found, file)


def _describe_call(call: ast.Call, context: CallOrImport, file: _PythonSourceFile) -> DlopenCall:
    """Return what a call opens, and whether the code around it can do without."""
    names = list(dict.fromkeys(_iter_library_names(call, file.assignments, file.system)))
    names.sort(key=lambda name: name.endswith(".so"))  # Those with a version come first.
    inputs = _collect_input_nodes(call, file.assignments)
    file_names = set()
    for text in find_string_literals(inputs):
        file_names.add(text.rpartition("/")[2].lower())
    return DlopenCall(
        names=tuple(names),
        path_file_names=frozenset(file_names),
        file=file.path,
        function=context.function,
        is_fatal=context.is_unconditional and _failure_raises(call, file),
        uses_find_library="find_library" in map(_callee_name, (call, *inputs)),
    )


def _failure_raises(call: ast.Call, file: _PythonSourceFile) -> bool:
    """Say whether a call leads to an exception when its library is missing."""
    # A wrapper's flag, such as `allow_fail=True`.
    if any(re.search("fail|optional", keyword.arg or "") for keyword in call.keywords):
        return False
    # `find_library` answers None, which matters only if somebody then raises an error.
    if _callee_name(call) == "find_library":
        return file.has_raise
    return True


def _collect_input_nodes(call: ast.Call, assignments: _Assignments) -> list[ast.AST]:
    """Return every node of a call's arguments, and of the values that their variables are given."""
    nodes = []
    seen_variables = set()
    pending = list(call.args)
    while pending:
        for node in ast.walk(pending.pop()):
            nodes.append(node)
            if isinstance(node, ast.Name) and node.id not in seen_variables:
                seen_variables.add(node.id)
                pending += assignments.get(node.id, ())
    return nodes


def _iter_library_names(call: ast.Call, assignments: _Assignments, system: System) -> Iterator[str]:
    """Yield the file name of each library that a call's arguments may name.

    Only whole literals count, and not those that are joined to a folder or to a version.
    """
    # Each expression comes with whether it may be a short name, such as `z` for `libz.so`.
    pending: deque[tuple[ast.AST, bool]] = deque()

    def follow(nodes: Iterable[ast.AST], may_be_short: bool) -> None:
        for node in nodes:
            pending.append((node, may_be_short))

    takes_short_name = _callee_name(call) in ("find_library", "dlopen") and len(call.args) == 1
    follow(call.args, takes_short_name)
    seen = set()
    while pending:
        node, may_be_short = pending.popleft()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if _FILE_NAMES[system].fullmatch(node.value):
                yield node.value
            elif may_be_short and _SHORT_NAME.fullmatch(node.value):
                yield library_filename(node.value, system)
        elif isinstance(node, ast.Name) and (node.id, may_be_short) not in seen:
            seen.add((node.id, may_be_short))
            follow(assignments.get(node.id, ()), may_be_short)
        elif isinstance(node, ast.Tuple | ast.List | ast.BoolOp | ast.IfExp):
            follow(ast.iter_child_nodes(node), may_be_short)
        elif isinstance(node, ast.Call) and _callee_name(node) == "find_library":
            follow(node.args, may_be_short=True)
