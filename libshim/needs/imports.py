"""Which of a package's files `import` reaches."""

import ast
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from libshim.model.platform import System
from libshim.needs.packages import PythonPackage
from libshim.needs.python_source import iter_calls_and_imports, parse_source_file

_MAX_SOURCES = 500

_DottedName = tuple[str, ...]


@dataclass(frozen=True)
class ImportedFiles:
    """The source files and extension modules that the import of a package reaches."""

    unconditional: set[Path]  # With no `try` or `if` on the way.
    guarded: set[Path]  # Those that an unconditional one imports only inside a `try` or an `if`.


def find_imported_files(package: PythonPackage, system: System) -> ImportedFiles:
    """Follow the imports from a package's `__init__.py`, and return the files that they reach."""
    paths = (*map(Path, package.sources), *package.modules)
    files = {dotted_name(path, package.location): path for path in paths}
    reached: set[_DottedName] = {(package.name,)}
    guarded: set[_DottedName] = set()
    pending = deque(reached)
    while pending and len(reached) <= _MAX_SOURCES:
        module = pending.popleft()
        source = files.get(module)
        if not source or source.suffix != ".py":
            continue
        for imported, is_unconditional in _iter_imports(source, module, system):
            for name in _with_parent_packages(imported):
                if not is_unconditional:
                    guarded.add(name)
                elif name in files and name not in reached:
                    reached.add(name)
                    pending.append(name)

    unconditional_files = {files[name] for name in reached if name in files}
    guarded_files = {files[name] for name in guarded if name in files}
    return ImportedFiles(unconditional_files, guarded_files - unconditional_files)


def dotted_name(file: Path, package: Path) -> _DottedName:
    """Return the parts of the name under which one of a package's files is imported."""
    folders = file.parent.relative_to(package.parent).parts
    if file.name == "__init__.py":
        return folders
    return (*folders, file.name.partition(".")[0])


def _with_parent_packages(name: _DottedName) -> list[_DottedName]:
    """Return all that the import of a name runs below the top level: `a.b`, then `a.b.c`."""
    return [name[:length] for length in range(2, len(name) + 1)]


def _iter_imports(
    source: Path, module: _DottedName, system: System
) -> Iterator[tuple[_DottedName, bool]]:
    """Yield each name that a module's own code imports, and whether it does so unconditionally."""
    tree = parse_source_file(source)
    if not tree:
        return
    package = module if source.name == "__init__.py" else module[:-1]
    for statement in iter_calls_and_imports(tree, system, _is_expression_or_function):
        node = statement.node
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield tuple(alias.name.split(".")), statement.is_unconditional
        elif isinstance(node, ast.ImportFrom):
            base = _resolve_from_clause(node, package)
            for alias in node.names:
                yield (*base, alias.name), statement.is_unconditional


def _is_expression_or_function(node: ast.AST) -> bool:
    return isinstance(node, ast.expr | ast.FunctionDef)


def _resolve_from_clause(node: ast.ImportFrom, package: _DottedName) -> _DottedName:
    """Return the absolute name of the `X` in `from X import ...`, as written inside `package`."""
    base: _DottedName = ()
    if node.level:
        base = package[: len(package) + 1 - node.level]
    if node.module:
        base += tuple(node.module.split("."))
    return base
