"""Which of a package's files `import` reaches."""

import ast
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
    unconditional: set[Path]  # With no `try` or `if` on the way.
    guarded: set[Path]  # Those that one of them imports only inside a `try` or an `if`.


def find_imported_files(package: PythonPackage, system: System) -> ImportedFiles:
    paths = (*map(Path, package.sources), *package.modules)
    files = {dotted_name(path, package.location): path for path in paths}
    reached: list[_DottedName] = [(package.name,)]
    guarded: set[_DottedName] = set()
    for parts in reached:
        source = files.get(parts)
        if len(reached) > _MAX_SOURCES or not source or source.suffix != ".py":
            continue
        for imported, is_sure in _iter_imports(source, parts, system):
            chain = [imported[:length] for length in range(2, len(imported) + 1)]
            if is_sure:
                reached += [step for step in chain if step in files and step not in reached]
            else:
                guarded.update(chain)
    sure = {files[parts] for parts in reached if parts in files}
    return ImportedFiles(sure, {files[parts] for parts in guarded if parts in files} - sure)


def dotted_name(file: Path, package: Path) -> _DottedName:
    folders = file.parent.relative_to(package.parent).parts
    return folders if file.name == "__init__.py" else (*folders, file.name.partition(".")[0])


def _can_skip_node(node: ast.AST) -> bool:
    return isinstance(node, ast.expr | ast.FunctionDef)


def _iter_imports(
    source: Path, parts: _DottedName, system: System
) -> Iterator[tuple[_DottedName, bool]]:
    inside, tree = parts if source.name == "__init__.py" else parts[:-1], parse_source_file(source)
    for step in iter_calls_and_imports(tree, system, _can_skip_node) if tree else ():
        if isinstance(node := step.node, ast.Import):
            yield from (
                (tuple(alias.name.split(".")), step.is_unconditional) for alias in node.names
            )
        elif isinstance(node, ast.ImportFrom):
            base = inside[: len(inside) + 1 - node.level] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            yield from (((*base, alias.name), step.is_unconditional) for alias in node.names)
