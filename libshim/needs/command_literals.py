"""The string literals in Python source that stand where a program's name would.

Values are followed by the names of variables and functions alone, whatever their scope. That finds
too much, so a literal counts only if something else says that it is a program.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from libshim.needs.program_names import PROGRAM_NAME
from libshim.needs.python_source import list_nodes, name_of_node

# How many variables a value may pass through. Each one lets in more that only share a name.
NEAR = 2
FAR = 6

_STARTER = re.compile(
    r"(\w*\.)?([Pp]open|check_call|check_output|get(status)?output|spawn\w*|exec[lv]p?e?"
    r"|create_subprocess_\w+|_*which|find_executable|EasyProcess)"
    r"|(_?subprocess\.|sp\.|os\.|sh\.)?(run|call|system|Command)"
)
_PROGRAM_VARIABLE = re.compile(
    r"cmd|command|executable|program|tool|(?<![a-z])(exec?|bin|binary)(?![a-z])", re.IGNORECASE
)
# What follows a program's name in a command line is an option or a value, and in prose a word.
_COMMAND_LINE = re.compile(r"(\S+)( [-{%<\"'$].*| ?| [\w-]+ [-{%].*| \w+ )", re.DOTALL)
_LEAVES = (ast.Name, ast.Constant, ast.Attribute)  # Most nodes are these, and they bind nothing.
_STARTED = "<started>"  # The variable to which every starter's first argument is given.


class CommandLiterals:
    """What the files of one package do with the words that could be programs."""

    def __init__(self) -> None:
        self.words: set[str] = set()  # All that are a literal, or begin a command line.
        self._words_by_variable: dict[str, set[str]] = defaultdict(set)
        self._sources_by_variable: dict[str, set[str]] = defaultdict(set)

    def add_file(self, tree: ast.Module) -> None:
        """Take in one file's literals and bindings."""
        for node in list_nodes(tree):
            if word := _first_word(node):
                self.words.add(word)
            elif not isinstance(node, _LEAVES):
                for variable, value in _iter_bindings(node):
                    self._bind(variable, value)

    def list_started(self, steps: int) -> set[str]:
        """Return the words that reach a call which starts or finds a program, in so many steps."""
        return self._list_words_that_reach({_STARTED}, steps)

    def list_kept_as_commands(self) -> set[str]:
        """Return the words that are given to a variable with a name such as `tesseract_cmd`."""
        variables = [*self._words_by_variable, *self._sources_by_variable]
        return self._list_words_that_reach(set(filter(_PROGRAM_VARIABLE.search, variables)), 1)

    def _list_words_that_reach(self, variables: set[str], steps: int) -> set[str]:
        words: set[str] = set()
        reached = set(variables)
        for _ in range(steps + 1):
            for variable in list(reached):
                words |= self._words_by_variable[variable]
                reached |= self._sources_by_variable[variable]
        return words

    def _bind(self, variable: str, value: ast.expr) -> None:
        """Note the literals and the variables with which a variable's value may begin."""
        pending = [value] if variable else []
        while pending:
            node = pending.pop()
            if word := _first_word(node):
                self._words_by_variable[variable].add(word)
            elif name := name_of_node(node):
                self._sources_by_variable[variable].add(name)
            pending += _list_leading_parts(node)


def _first_word(node: ast.AST) -> str:
    """Return the program in a literal that is a name or a command line, or else nothing."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return ""
    line = _COMMAND_LINE.fullmatch(node.value)
    return line[1] if line and PROGRAM_NAME.fullmatch(line[1]) else ""


def _iter_bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each variable to which a node gives a value, with that value."""
    if isinstance(node, ast.Assign):
        yield name_of_node(node.targets[0]), node.value
    elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
        yield name_of_node(node.target), node.value
    elif isinstance(node, ast.For | ast.comprehension):
        values = node.iter.elts if isinstance(node.iter, ast.List | ast.Tuple) else [node.iter]
        for value in values:
            yield name_of_node(node.target), value
    elif isinstance(node, ast.Call):
        yield from _iter_arguments(node)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        yield from _iter_parameters(node)
        for value in _iter_returned_values(node):
            yield node.name, value
    elif isinstance(node, ast.List) and _is_command_list(node):
        yield "command", node


def _iter_arguments(call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """Yield a call's arguments. One that is given by position is named as in `function#0`."""
    function = name_of_node(call.func)
    for position, value in enumerate(call.args):
        yield f"{function}#{position}", value
    for keyword in call.keywords:
        yield keyword.arg or "", keyword.value
    receiver = f"{name_of_node(call.func.value)}." if isinstance(call.func, ast.Attribute) else ""
    if function in ("append", "extend", "insert") and call.args:  # A command, built bit by bit.
        is_first = function != "insert" or ast.unparse(call.args[0]) == "0"
        if is_first and receiver:
            yield receiver[:-1], call.args[-1]
    if _STARTER.fullmatch(receiver + function):
        named = [each.value for each in call.keywords if each.arg in ("args", "cmd")]
        for value in call.args[:1] or named:
            yield _STARTED, value


def _iter_parameters(
    function: ast.FunctionDef | ast.AsyncFunctionDef,
) -> Iterator[tuple[str, ast.expr]]:
    """Yield each parameter with its default, and with what callers give in its position."""
    arguments = function.args
    positional = [each.arg for each in arguments.args if each.arg not in ("self", "cls")]
    for position, name in enumerate(positional):
        yield name, ast.Name(f"{function.name}#{position}")
    yield from zip(reversed(positional), reversed(arguments.defaults), strict=False)
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        if default:
            yield argument.arg, default


def _iter_returned_values(block: ast.AST) -> Iterator[ast.expr]:
    """Yield the value of each `return` statement in a block, however deep."""
    for field in ("body", "handlers", "cases", "orelse", "finalbody"):
        for statement in getattr(block, field, ()):
            if isinstance(statement, ast.Return) and statement.value:
                yield statement.value
            yield from _iter_returned_values(statement)


def _is_command_list(node: ast.List) -> bool:
    """Say whether a list is like `["gs", "-q"]`."""
    if len(node.elts) < 2:
        return False
    second = node.elts[1]
    return isinstance(second, ast.Constant) and bool(re.match(r"--?\w", str(second.value)))


def _list_leading_parts(node: ast.AST) -> list[ast.expr]:
    """Return the parts of an expression that may come first in its value."""
    if isinstance(node, ast.List | ast.Tuple):
        return node.elts[:1]
    if isinstance(node, ast.JoinedStr):
        return node.values[:1]
    if isinstance(node, ast.FormattedValue | ast.Starred | ast.Subscript):
        return [node.value]
    if isinstance(node, ast.BinOp):
        return [node.right] if isinstance(node.op, ast.Div) else [node.left]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if not isinstance(node, ast.Call):
        return []
    if name_of_node(node.func) in ("get", "getenv", "join"):  # A default, or the end of a path.
        return node.args[-1:]
    if isinstance(node.func, ast.Attribute) and node.func.attr in ("format", "split", "copy"):
        return [node.func.value, *node.args[:1]]
    return [node.func, *node.args[:1]]
