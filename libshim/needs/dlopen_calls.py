"""The names that a package's source gives to ctypes, cffi or `find_library`."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from libshim.model.names import is_dll_of_another_system, library_base_name, library_filename
from libshim.model.platform import System
from libshim.needs.packages import PythonPackage
from libshim.needs.python_source import (
    find_string_literals,
    is_named_for_another_system,
    list_dict_items,
    list_nodes,
    name_of_node,
    parse_source_file,
    walk_source,
)

_FFI_WORDS = (b"ctypes", b"dlopen", b"find_library")
_LOADER_WORDS = (b"CDLL", b"cdll", b"PyDLL", b"WinDLL", b"dlopen")
# As in `LoadLibrary` and `find_cuda_lib`. A pattern that begins with plain text is found ten times
# as fast, so the first letter is looked at afterwards.
_LOADER_PHRASES = (
    re.compile(rb"oad(?<=[Ll]oad)_?(?:[a-z]+_)?[Ll]ib(?:rary)?\b"),
    re.compile(rb"ind(?<=[Ff]ind)_?(?:[a-z]+_)?[Ll]ib(?:rary)?\b"),
)
# These raise an error if the library is not there.
_STRICT_LOADERS = ("CDLL", "PyDLL", "WinDLL", "LoadLibrary")
# These, and packages' own functions around them, may be given `z` for `libz.so`.
_SEARCHING_LOADERS = re.compile(r"dlopen|dll|(load|find)\w*lib(rary)?|lib\w*load", re.IGNORECASE)

_FILE_NAMES = {
    "linux": re.compile(r"\w[\w.+-]*\.so(\.\d+)*", re.ASCII),
    "windows": re.compile(r"[\w.+-]+\.dll", re.ASCII | re.IGNORECASE),
}
# Linux's `find_library` puts `lib` before a name, and Windows' takes the name as it is.
_SHORT_NAMES = {
    "linux": re.compile(r"(?!lib)[A-Za-z][\w+-]*([-.]?\d[\d.]*)?", re.ASCII),
    "windows": re.compile(r"[A-Za-z][\w+-]*([-.]?\d[\d.]*)?", re.ASCII),
}


@dataclass(frozen=True)
class DlopenCall:
    """One library that is opened, under whichever of its names is found first."""

    names: tuple[str, ...]  # Empty for a path that is worked out at run time.
    file: Path
    # The file names among all the text that goes into that path.
    path_file_names: frozenset[str] = frozenset()
    uses_find_library: bool = False
    is_guarded: bool = False  # It is inside a `try` or a `with`.
    is_certain: bool = False  # Whenever its file is imported it runs, and raises if it fails.
    # The rest is for a call in a binary. For one in source, its package tells.
    is_essential: bool = False
    is_vital: bool = False  # As for a `Need`.
    serves: str = ""


class _Argument(NamedTuple):
    """An expression whose value may reach a loader."""

    node: ast.AST
    may_be_short: bool  # Whether it may be a short name, such as `z` for `libz.so`.
    group: ast.AST | None = None  # The value of a dictionary that it comes from.


@dataclass
class FfiSource:
    """One source file that mentions a foreign function interface."""

    path: Path
    text: bytes
    system: System

    @cached_property
    def mentions_a_loader(self) -> bool:
        if any(word in self.text for word in _LOADER_WORDS):
            return True
        return any(phrase.search(self.text) for phrase in _LOADER_PHRASES)

    @cached_property
    def calls(self) -> list[DlopenCall]:
        """The calls that open a library. `CDLL(find_library("x"))` counts once."""
        if not (self.mentions_a_loader or b"DLL(" in self.text):
            return []
        calls: list[DlopenCall] = []
        inside_earlier_calls: set[ast.AST] = set()
        for node, is_guarded in self._nodes:
            if _is_loader_call(node) and node not in inside_earlier_calls:
                assert isinstance(node, ast.Call)
                inside_earlier_calls.update(ast.walk(node))
                call = self._describe_call(node, is_guarded, is_first=not calls)
                groups = [] if node in self._import_fallbacks else self._group_library_names(node)
                for names in groups or [[]]:
                    calls.append(replace(call, names=_sort_names(names)))
        return calls

    @cached_property
    def has_calls_for_other_systems(self) -> bool:
        """Whether it calls a loader at all, counting the code that this system does not run."""
        return bool(self._tree and any(map(_is_loader_call, list_nodes(self._tree))))

    @cached_property
    def opens_only_itself(self) -> bool:
        """Whether every loader that it calls is given None, which stands for the process."""
        calls = [node for node, _ in self._nodes if isinstance(node, ast.Call)]
        arguments = [call.args[:1] for call in filter(_is_loader_call, calls)]
        return bool(arguments) and all(
            list(map(ast.unparse, each)) == ["None"] for each in arguments
        )

    def find_stray_names(self) -> list[DlopenCall]:
        """Return the libraries whose file names stand anywhere in it, as if each were opened.

        A name often reaches its loader through other functions. Versions of one library are
        alternatives.
        """
        if not (b".so" in self.text or b".dll" in self.text):
            return []
        by_library: defaultdict[str, list[str]] = defaultdict(list)
        for text in find_string_literals(node for node, _ in self._nodes):
            if text.startswith("lib") and _FILE_NAMES[self.system].fullmatch(text):
                by_library[library_base_name(text)].append(text)
        groups = filter(None, map(_sort_names, by_library.values()))
        return [DlopenCall(names, self.path) for names in groups]

    def _describe_call(self, call: ast.Call, is_guarded: bool, is_first: bool) -> DlopenCall:
        """Return how a call opens its library, but no names.

        Only a file's first call is certain, since it may load the others' files.
        """
        inputs = self._collect_inputs(call)
        file_names = set()
        for text in find_string_literals(inputs):
            file_names.add(text.rpartition("/")[2].lower())
        searches = any(_callee_name(node) == "find_library" for node in (call, *inputs))
        is_strict = _callee_name(call) in _STRICT_LOADERS
        has_choices = any(isinstance(node, ast.IfExp | ast.BoolOp | ast.Dict) for node in inputs)
        has_choices |= any(
            len(self._assignments.get(name_of_node(node), ())) > 1 for node in inputs
        )
        is_plain = is_first and call in self._plain_calls and not (searches or has_choices)
        return DlopenCall(
            names=(),
            file=self.path,
            path_file_names=frozenset(file_names),
            uses_find_library=searches or not is_strict,
            is_guarded=is_guarded,
            is_certain=is_strict and is_plain,
        )

    def _collect_inputs(self, call: ast.Call) -> list[ast.AST]:
        """Return every node of a call's arguments, and of the values that their variables have."""
        nodes = []
        seen_variables = set()
        pending = list(call.args)
        while pending:
            for node in ast.walk(pending.pop()):
                nodes.append(node)
                if isinstance(node, ast.Name) and node.id not in seen_variables:
                    seen_variables.add(node.id)
                    pending += self._assignments.get(node.id, ())
        return nodes

    def _group_library_names(self, call: ast.Call) -> list[list[str]]:
        """Return, for each library that a call's arguments may name, the file names that will do.

        Only whole literals count, and not those that are joined to a folder or to a version. Each
        value of a dictionary is a library of its own: one function may open them all in turn.
        """
        searches = _callee_name(call) not in _STRICT_LOADERS
        pending = deque(_Argument(each, may_be_short=searches) for each in call.args)
        groups: defaultdict[ast.AST | None, list[str]] = defaultdict(list)
        seen = set()
        while pending:
            argument = pending.popleft()
            node, may_be_short, group = argument
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                if _FILE_NAMES[self.system].fullmatch(node.value):
                    groups[group].append(node.value)
                elif may_be_short and _SHORT_NAMES[self.system].fullmatch(node.value):
                    groups[group].append(library_filename(node.value, self.system))
            elif isinstance(node, ast.Call) and _callee_name(node) == "find_library":
                pending += [_Argument(each, True, group) for each in node.args]
            elif argument not in seen:
                seen.add(argument)
                for origin in self._list_origins(node):
                    own_group = origin if isinstance(node, ast.Dict) else group
                    pending.append(_Argument(origin, may_be_short, own_group))
        return list(groups.values())

    def _list_origins(self, node: ast.AST) -> Sequence[ast.AST]:
        """Return the expressions in this file from which another takes its value unchanged."""
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name):
                return self._assignments.get(name, ())
            case ast.IfExp(body=body, orelse=orelse):
                return [body, orelse]
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.BoolOp(values=items):
                return items
            case ast.Dict():
                return [value for _, value in list_dict_items(node, self.system)]
            case ast.Subscript(slice=ast.Slice()):
                return ()
            case ast.Subscript(value=value) | ast.Starred(value=value):
                return [value]
            case ast.Call(func=ast.Attribute(value=value, attr="get")):
                return [value]
            case ast.Call(func=ast.Name(id="list" | "tuple" | "reversed"), args=arguments):
                return arguments
        return ()

    @cached_property
    def _assignments(self) -> dict[str, list[ast.expr]]:
        """All that is ever assigned to each variable or attribute, by its name alone.

        For a loop's variable, that is what it runs over, and for a parameter what callers give.
        """
        values: defaultdict[str, list[ast.expr]] = defaultdict(list)
        parameters = {}
        for node, _ in self._nodes:
            if isinstance(node, ast.Assign):
                values[name_of_node(node.targets[0])].append(node.value)
            elif isinstance(node, ast.AnnAssign) and node.value:
                values[name_of_node(node.target)].append(node.value)
            elif isinstance(node, ast.For | ast.comprehension):
                values[name_of_node(node.target)].append(node.iter)
            elif isinstance(node, ast.FunctionDef):
                names = [parameter.arg for parameter in node.args.args]
                parameters[node.name] = [name for name in names if name not in ("self", "cls")]
        for node, _ in self._nodes:
            if isinstance(node, ast.Call):
                for name, argument in zip(
                    parameters.get(name_of_node(node.func), ()), node.args, strict=False
                ):
                    values[name].append(argument)
        values.pop("", None)
        return values

    @cached_property
    def _plain_calls(self) -> set[ast.AST]:
        """The calls in the module's own assignments and expressions, with no condition on them.

        There are none if the module defines a loader of its own under a standard name.
        """
        calls: set[ast.AST] = set()
        for statement in self._tree.body if self._tree else ():
            if getattr(statement, "name", None) in _STRICT_LOADERS:
                return set()
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr) and statement.value:
                calls.update(_iter_evaluated_calls(statement.value))
        return calls

    @cached_property
    def _import_fallbacks(self) -> set[ast.AST]:
        """The nodes under the module's own `except ImportError`. Only a run shows if they count."""
        nodes: set[ast.AST] = set()
        for statement in self._tree.body if self._tree else ():
            for handler in statement.handlers if isinstance(statement, ast.Try) else ():
                if handler.type and name_of_node(handler.type) == "ImportError":
                    nodes.update(ast.walk(handler))
        return nodes

    @cached_property
    def _nodes(self) -> list[tuple[ast.AST, bool]]:
        if not self._tree:
            return []
        return list(walk_source(self._tree, self.system))

    @cached_property
    def _tree(self) -> ast.Module | None:
        return parse_source_file(self.path)


def iter_ffi_sources(package: PythonPackage, system: System) -> Iterator[FfiSource]:
    """Yield the few files that mention a foreign function interface, and are for this system."""
    for path in package.sources:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            text = file.readall()
            if not any(word in text for word in _FFI_WORDS):
                continue
            if not is_named_for_another_system(package.module_name(Path(path)), system):
                yield FfiSource(Path(path), text, system)


def _is_loader_call(node: ast.AST) -> bool:
    """Say whether a node calls a function that opens a library, or looks for one to open."""
    name = _callee_name(node)
    if name == "find_library" and isinstance(node, ast.Call) and len(node.args) > 1:
        return False  # That is a compiler's, for a library to build with.
    return name in _STRICT_LOADERS or bool(_SEARCHING_LOADERS.fullmatch(name))


def _callee_name(node: ast.AST) -> str:
    """Return the name that a call uses, without leading underscores. Other nodes have none."""
    if not isinstance(node, ast.Call):
        return ""
    return name_of_node(node.func).lstrip("_")


def _iter_evaluated_calls(node: ast.AST) -> Iterator[ast.Call]:
    """Yield the calls that an expression is sure to make."""
    if isinstance(node, ast.Attribute):
        yield from _iter_evaluated_calls(node.value)
    elif isinstance(node, ast.Call):
        yield node
        for child in (node.func, *node.args):
            yield from _iter_evaluated_calls(child)


def _sort_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return each name that is of use once, and those with a version first."""
    useful = dict.fromkeys(name for name in names if not is_dll_of_another_system(name))
    return tuple(sorted(useful, key=lambda name: name.endswith(".so")))
