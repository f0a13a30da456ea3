"""Which of a package's files `import` reaches."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from libshim.model.platform import System
from libshim.needs.packages import PythonPackage
from libshim.needs.source import parse, steps_in

_MOST_SOURCES = 500

_Dotted = tuple[str, ...]


@dataclass(frozen=True)
class Imports:
    sure: set[Path]  # With no `try` or `if` on the way.
    guarded: set[Path]  # Those that one of them imports only inside a `try` or an `if`.


def imports_of(package: PythonPackage, system: System) -> Imports:
    paths = (*map(Path, package.sources), *package.modules)
    files = {dotted_name(path, package.location): path for path in paths}
    reached: list[_Dotted] = [(package.name,)]
    guarded: set[_Dotted] = set()
    for parts in reached:
        source = files.get(parts)
        if len(reached) > _MOST_SOURCES or not source or source.suffix != ".py":
            continue
        for imported, is_sure in _imported_by(source, parts, system):
            chain = [imported[:length] for length in range(2, len(imported) + 1)]
            if is_sure:
                reached += [step for step in chain if step in files and step not in reached]
            else:
                guarded.update(chain)
    sure = {files[parts] for parts in reached if parts in files}
    return Imports(sure, {files[parts] for parts in guarded if parts in files} - sure)


def dotted_name(file: Path, package: Path) -> _Dotted:
    folders = file.parent.relative_to(package.parent).parts
    return folders if file.name == "__init__.py" else (*folders, file.name.partition(".")[0])


def _imports_nothing(node: ast.AST) -> bool:
    return isinstance(node, ast.expr | ast.FunctionDef)


def _imported_by(source: Path, parts: _Dotted, system: System) -> Iterator[tuple[_Dotted, bool]]:
    inside, tree = parts if source.name == "__init__.py" else parts[:-1], parse(source)
    for step in steps_in(tree, system, _imports_nothing) if tree else ():
        if isinstance(node := step.node, ast.Import):
            yield from ((tuple(alias.name.split(".")), step.is_sure) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = inside[: len(inside) + 1 - node.level] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            yield from (((*base, alias.name), step.is_sure) for alias in node.names)
