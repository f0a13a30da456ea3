"""The extension modules that an import loads first, as far as the source shows."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice, takewhile
from pathlib import Path

from libshim.host.folders import list_names
from libshim.model.target import Target
from libshim.needs.dlopen_calls import FfiSource
from libshim.needs.imports import iter_imported_names
from libshim.needs.packages import PythonPackage, is_extension_module
from libshim.needs.python_source import parse_source_file, walk_source

_MAX_FILES = 100  # Each is parsed, and a package reaches its compiled code within a few dozen.


class ImportOrder:
    """Follows the `import` statements of an environment's packages from file to file."""

    def __init__(self, locations: Mapping[str, Sequence[Path]], target: Target) -> None:
        self._locations = locations
        self._target = target

    def iter_first_modules(self, package: str) -> Iterator[Path]:
        """Yield the extension modules that a package's import loads, its dependencies' too.

        They end at the first file that may open a library by itself, since the order is unknown
        from there on.
        """
        files = islice(self._iter_files(package, set()), _MAX_FILES)
        for file in takewhile(self._has_known_effect, files):
            if file.suffix != ".py":
                yield file

    def _iter_files(self, module: str, seen: set[str]) -> Iterator[Path]:
        """Yield the files that run for a module and the packages above it, in Python's order."""
        package = module.partition(".")[0]
        for name in accumulate(module.split("."), "{}.{}".format):
            if name in seen:
                continue
            seen.add(name)
            file = self._find_file(name)
            if not file:
                continue
            yield file
            if file.suffix == ".py":
                for imported in self._iter_imports(file, package):
                    yield from self._iter_files(imported, seen)

    def _find_file(self, module: str) -> Path | None:
        """Return an installed module's file. A namespace, or a module's attribute, has none."""
        package, *parts = module.split(".")
        for location in self._locations.get(package, ()):
            path = location.joinpath(*parts)
            if (path / "__init__.py").is_file():
                return path / "__init__.py"
            stem = path.name.partition(".")[0]
            for name in list_names(path.parent):
                is_module = name.endswith(".py") or is_extension_module(name, self._target)
                if is_module and name.partition(".")[0] == stem:
                    return path.with_name(name)
        return None

    def _iter_imports(self, source: Path, package_name: str) -> Iterator[str]:
        """Yield the modules that a file imports as soon as it runs."""
        tree = parse_source_file(source)
        if not tree:
            return
        package = PythonPackage(package_name, self._locations[package_name])
        skipped_up_to = 0
        for node, _ in walk_source(tree, self._target.platform.system):
            if body := _find_body_not_run(node):
                skipped_up_to = max(skipped_up_to, body[-1].end_lineno or 0)
            elif isinstance(node, ast.stmt) and node.lineno > skipped_up_to:
                yield from iter_imported_names(node, source, package)

    def _has_known_effect(self, file: Path) -> bool:
        """Say whether a file loads binaries only by linking or importing them."""
        if file.suffix != ".py":
            return True
        try:
            source = FfiSource(file, file.read_bytes(), self._target.platform.system)
        except OSError:
            return False
        return not source.calls


def _find_body_not_run(node: ast.AST) -> list[ast.stmt]:
    """Return the statements of a function, an `except` or an `if TYPE_CHECKING`, or else none."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ExceptHandler):
        return node.body
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return node.body
    return []
