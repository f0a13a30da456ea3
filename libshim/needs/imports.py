"""How a package's own source imports modules, such as its extension modules."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from libshim.model.platform import System
from libshim.needs.packages import PythonPackage
from libshim.needs.python_source import parse_source_file, walk_source


@dataclass
class ModuleImports:
    """Some modules' names, by the kinds of `import` statement that name them."""

    certain: set[str] = field(default_factory=set)  # In the package's `__init__.py`, unindented.
    unguarded: set[str] = field(default_factory=set)  # Anywhere outside a `try` or a `with`.
    guarded: set[str] = field(default_factory=set)


def find_module_imports(
    package: PythonPackage, modules: Collection[str], system: System
) -> ModuleImports:
    """Return how a package imports these modules. No import is followed from file to file."""
    imports = ModuleImports()
    last_names = {module.rpartition(".")[2].encode() for module in modules}
    for source in map(Path, package.sources):
        tree = _parse_if_it_mentions(source, last_names)
        if not tree:
            continue
        for node, is_guarded in walk_source(tree, system):
            names = set(iter_imported_names(node, source, package)).intersection(modules)
            if is_guarded:
                imports.guarded |= names
            else:
                imports.unguarded |= names
            if names and package.is_top_module(source) and node in tree.body:
                imports.certain |= names
    return imports


def always_imports(package: PythonPackage, module: str) -> bool:
    """Say whether a package's top module imports another top-level module, unindented."""
    location = package.location
    source = location if location.suffix == ".py" else location / "__init__.py"
    tree = _parse_if_it_mentions(source, [module.encode()])
    for node in tree.body if tree else ():
        for name in iter_imported_names(node, source, package):
            if name.partition(".")[0] == module:
                return True
    return False


def _parse_if_it_mentions(source: Path, words: Collection[bytes]) -> ast.Module | None:
    """Return a file's syntax tree if one of its lines with `import` holds one of these words."""
    with suppress(OSError):
        text = source.read_bytes()
        if not any(word in text for word in words):
            return None
        for line in text.splitlines():
            if b"import " in line and any(word in line for word in words):
                return parse_source_file(source)
    return None


def iter_imported_names(node: ast.AST, source: Path, package: PythonPackage) -> Iterator[str]:
    """Yield the full name of each module that a statement may import."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.name
    elif isinstance(node, ast.ImportFrom):
        base = _resolve_from_clause(node, source, package)
        yield base
        for alias in node.names:
            yield f"{base}.{alias.name}"


def _resolve_from_clause(node: ast.ImportFrom, source: Path, package: PythonPackage) -> str:
    """Return the absolute name of the `X` in `from X import ...`."""
    parts: list[str] = []
    if node.level:
        parts = package.module_name(source).split(".")
        levels_up = node.level - 1 if source.name == "__init__.py" else node.level
        parts = parts[: len(parts) - levels_up]
    if node.module:
        parts.append(node.module)
    return ".".join(parts)
