"""The need for the newer C++ runtime, in an environment whose packages could each load another.

A process holds one `libstdc++.so.6`. conda's Python leads to the environment's copy, but a wheel
with a RUNPATH loads the system's. So packages that each work alone fail in one order of imports.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.loader.copies import CXX_RUNTIME, find_copies
from libshim.loader.model import LoadResult
from libshim.loader.process import absent_versions
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.needs.import_order import ImportOrder
from libshim.needs.scripts import ANY_EXTENSION


@dataclass(frozen=True)
class RuntimeUse:
    """What one package's binaries, each loaded first, do about the two copies of the runtime."""

    loads_older: bool = False
    needs_newer: bool = False


def find_older_runtime(loader: Loader) -> Path | None:
    """Return the older of the environment's runtime and the system's, if they differ in age."""
    copies = [copy.binary for copy in find_copies(CXX_RUNTIME, loader)]
    if len(copies) == 2 and copies[1].defined_versions < copies[0].defined_versions:
        return copies[1].path
    return None


def find_runtime_use(binaries: Iterable[Path], loader: Loader) -> RuntimeUse:
    """Return what a package's binaries do about the runtime, each loaded into a new process."""
    older = find_older_runtime(loader)
    if not older:
        return RuntimeUse()
    login_loader = loader.after_login()
    loads_older = False
    needs_newer = False
    for binary in binaries:
        load = login_loader.new_process().import_module(binary)
        loads_older |= _loads_file(load, older)
        needs_newer |= load.ok and _needs_more_than(load, older, loader)
    return RuntimeUse(loads_older, needs_newer)


def build_runtime_consumer(
    uses: Mapping[str, RuntimeUse], order: ImportOrder, named: Sequence[Need], loader: Loader
) -> Consumer | None:
    """Return the consumer that stands for all orders of imports, if one of them would fail.

    `uses` is by the name that a package is imported by. A `named` need is the user's word that
    code which we cannot see has that fault.
    """
    older = find_older_runtime(loader)
    if not older:
        return None
    packages = sorted(uses, key=_rank_as_example)
    second = next((name for name in packages if uses[name].needs_newer), None)
    suspects = [name for name in packages if second and uses[name].loads_older]
    first = next((name for name in suspects if not _loads_newer_first(name, order, loader)), None)
    if not (named or first):
        return None
    title = f"`import {first}, {second}`" if first else "compiled code"
    need = Need(CXX_RUNTIME, required=bool(named), is_offered=True, is_vital=True)
    return Consumer(
        name=ANY_EXTENSION,
        location=loader.target.path / ANY_EXTENSION,
        modules=(ANY_EXTENSION,),
        entries=(ConsumerBinary(older, required=False, preloaded=True),),
        needs=(need,),
        called=title,
    )


def _loads_newer_first(package: str, order: ImportOrder, loader: Loader) -> bool:
    """Say whether a package's import has the newer runtime before any binary can load the older.

    SciPy imports NumPy before its own modules, so the copy that NumPy finds serves them all.
    """
    process = loader.after_login().new_process()
    for module in order.iter_first_modules(package):
        process.import_module(module)
        if runtime := process.find_loaded(CXX_RUNTIME):
            return runtime.binary.path != find_older_runtime(loader)
    return False


def _loads_file(load: LoadResult, file: Path) -> bool:
    return any(lookup.found and lookup.found.binary.path == file for lookup in load.lookups)


def _needs_more_than(load: LoadResult, runtime: Path, loader: Loader) -> bool:
    """Say whether a file of a load asks for a symbol version that this copy lacks."""
    copy = loader.inspector.read(runtime)
    files = [lookup.found.binary for lookup in load.lookups if lookup.found]
    return any(absent_versions(file, CXX_RUNTIME, copy) for file in files)


def _rank_as_example(package: str) -> tuple[bool, str]:
    """Return the sort key of a package to name in a message. Those that users import come first."""
    return package.startswith("_"), package
