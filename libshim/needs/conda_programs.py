"""What a conda environment runs besides Python, as one consumer.

That is its programs, and the compiled modules of R and the like. No import hook reaches those, so
activating the environment is what gives them their fix.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host.folders import glob_sorted, real_path
from libshim.loader.model import LoadResult
from libshim.loader.target_loader import Loader
from libshim.loader.trace import without_python
from libshim.model.need import Consumer, ConsumerBinary
from libshim.model.target import CONDA_PROGRAMS, Target
from libshim.needs.package_files import list_linked_names, read_valid_binaries
from libshim.targets.conda import find_packages_holding, list_package_files, list_requested_packages


@dataclass(frozen=True)
class _Program:
    """One program, and the modules that it may open."""

    path: Path
    is_required: bool
    modules: Sequence[Path] = ()


def build_conda_programs_consumer(loader: Loader) -> Consumer:
    """Return the consumer whose entries are the programs and modules that do not load."""
    target = loader.target
    programs = [*_iter_programs(loader), *_iter_interpreters(loader)]
    entries: list[ConsumerBinary] = []
    for program in programs:
        entries += _list_broken_entries(program, without_python(loader))
    broken = [entry for entry in entries if entry.is_broken]
    required = [entry.path for entry in broken if entry.required]
    linked_names = list_linked_names(read_valid_binaries(required, loader.inspector))
    count = len(programs) + sum(len(program.modules) for program in programs)
    return Consumer(
        name=CONDA_PROGRAMS,
        location=target.path / CONDA_PROGRAMS,
        entries=tuple(entries),
        built_with=loader.knowledge.infer_toolkit_versions(linked_names),
        called=_describe_owners(required, target) or f"Each of {count} programs and modules",
    )


def _iter_programs(loader: Loader) -> Iterator[_Program]:
    """Yield the programs in `bin`. Those of the packages that the user has asked for are required.

    Beside Python the others are left out, since most came with some library and are never run.
    """
    target = loader.target
    requested = [each for each in list_requested_packages(target) if each.name != "python"]
    requested_files = list_package_files(requested, target.path)
    files = sorted(requested_files) if target.interpreter else target.binaries
    in_bin = dict.fromkeys(real_path(file) for file in files if file.parent == target.path / "bin")
    for binary in read_valid_binaries(in_bin, loader.inspector):
        if binary.interpreter and binary.platform == target.platform:
            yield _Program(binary.path, binary.path in requested_files or not requested)


def _iter_interpreters(loader: Loader) -> Iterator[_Program]:
    """Yield each interpreter that the environment has, with its compiled modules."""
    prefix = loader.target.path
    for interpreter, patterns in loader.knowledge.conda.modules.items():
        if not (prefix / interpreter).is_file():
            continue
        modules: list[Path] = []
        for pattern in patterns:
            modules += glob_sorted(prefix, pattern)
        yield _Program(real_path(prefix / interpreter), is_required=True, modules=modules)


def _list_broken_entries(program: _Program, loader: Loader) -> list[ConsumerBinary]:
    """Return a program and then its modules that fail, or nothing if all of them load."""
    own_entry = ConsumerBinary(program.path, program.is_required, serves=f"`{program.path.name}`")
    broken_modules: dict[Path, None] = {}
    for view in loader.shell_and_login_views():
        process = view.new_process()
        if _fails(process.start(program.path), loader):
            own_entry = replace(own_entry, is_broken=True)
        for module in program.modules:
            if _fails(process.open(str(module)), loader):
                broken_modules[module] = None
    if not (own_entry.is_broken or broken_modules):
        return []
    modules = [ConsumerBinary(path, is_module=False, is_broken=True) for path in broken_modules]
    return [own_entry, *modules]


def _fails(load: LoadResult, loader: Loader) -> bool:
    """Say whether a load lacks more than the driver, which a login node never has."""
    failed = [lookup.name for lookup in load.lookups if not lookup.ok]
    return any(loader.knowledge.family_of(name).kind != "driver" for name in failed)


def _describe_owners(files: Collection[Path], target: Target) -> str:
    """Return words such as `r-xml2 1.6.0 (with 2 more)`, or nothing if there are no files."""
    if not files:
        return ""
    owners = find_packages_holding(files, target)
    titles = []
    for file in files:
        owner = owners.get(file)
        titles.append(f"{owner.name} {owner.version}" if owner else f"`{file.name}`")
    first, *others = dict.fromkeys(titles)
    return f"{first} (with {len(others)} more)" if others else first
