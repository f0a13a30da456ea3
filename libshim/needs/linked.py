"""A package's needs, read from its binaries and metadata: what it links, names and preloads."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.binaries.inspector import Inspector, find_strings
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.model.names import library_major_version, library_stem
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.stack import Files, Stack
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, format_version, parse_version
from libshim.needs.package_files import (
    expand_folder_patterns,
    find_first_match,
    glob_patterns,
    list_linked_names,
    read_gpu_kernels,
    read_valid_binaries,
    search_source_files,
)
from libshim.needs.toolkit_version import detect_toolkit_version

# auditwheel's name for a library that it copied into a wheel: `libcudnn-463fd6d5.so.8.9.7`.
_AUDITWHEEL_NAME = re.compile(r"(lib\w+)-[0-9a-f]{8}\.so\.([0-9.]+)")


@dataclass(frozen=True)
class _Build:
    """What the files of one installed build of a framework show of its libraries."""

    location: Path
    files: Files  # What the manifest says of them.
    opener: Path | None  # The binary whose code opens libraries by name.
    binaries: list[Binary]  # The required ones and the opener, as far as they can be read.
    is_readable: bool  # All of those can be.
    linked_names: list[str]
    names_in_opener: list[str]
    names_in_source: list[str]
    lower_bounds: dict[str, Version]  # By family, of the wheels that its metadata requires.

    @property
    def all_names(self) -> list[str]:
        return [*self.linked_names, *self.names_in_opener, *self.names_in_source]


def add_needs_from_binaries(consumer: Consumer, framework: Stack, loader: Loader) -> Consumer:
    """Return a framework's consumer with the needs, toolkit and kernels that its files show."""
    try:
        build = _read_build(consumer, framework, loader)
    except BadBinary:  # Reported when the import is traced.
        return consumer

    stack = _find_toolkit_stack(framework, loader.knowledge)
    toolkit = stack.toolkit or Toolkit()
    stated = _read_stated_toolkit_version(build.location, framework)
    version, notes = detect_toolkit_version(consumer, toolkit, build.all_names, stated)
    kernels = read_gpu_kernels(glob_patterns(build.location, build.files.kernels), loader.inspector)

    lacks_names = build.files.strings and not build.names_in_opener
    lacks_kernels = framework.falls_back and not kernels.oldest_capability
    if (lacks_names or lacks_kernels) and not version and build.is_readable:
        return replace(consumer, cpu_only=True)

    needs = _list_needs(build, version, loader)
    preloads = _find_preloads(build, toolkit, version, needs, loader)
    consumer = replace(
        consumer,
        built_with={stack.name: version} if version else {},
        entries=(*preloads, *consumer.entries),
        needs=(*needs, *consumer.needs),
        minimums={**consumer.minimums, **_find_declared_minimums(build, framework)},
        declared=_select_exact_versions(consumer.declared),
        kernels=kernels,
        notes=notes,
    )
    for binary in build.binaries:
        consumer = _add_bundled_sublibrary_needs(consumer, binary, loader.knowledge)
    return consumer


def _read_build(consumer: Consumer, framework: Stack, loader: Loader) -> _Build:
    """Read a framework's files. Raise `BadBinary` if its opener cannot be searched for names."""
    files = framework.files[loader.target.platform.system]
    opener = find_first_match(consumer.location, files.opener)
    paths = [entry.path for entry in consumer.entries if entry.required]
    if opener:
        paths.append(opener)
    binaries = list(read_valid_binaries(paths, loader.inspector))
    lower_bounds = {family: _parse_lower_bound(spec) for family, spec in consumer.declared.items()}
    return _Build(
        location=consumer.location,
        files=files,
        opener=opener,
        binaries=binaries,
        is_readable=len(binaries) == len(paths),
        linked_names=list_linked_names(binaries),
        names_in_opener=_find_names_in_opener(opener, files),
        names_in_source=_find_names_in_source(consumer.location, files),
        lower_bounds=lower_bounds,
    )


def _find_names_in_opener(opener: Path | None, files: Files) -> list[str]:
    """Return the names of libraries that the opener holds as whole strings."""
    if not opener:
        return []
    names: set[str] = set()
    for expression in files.strings:
        names.update(find_strings(opener, rf"{expression}(?=\0)"))
    return sorted(names)


def _find_names_in_source(location: Path, files: Files) -> list[str]:
    """Return the names of libraries that the package's source gives to ctypes."""
    source = files.named_in
    if not source:
        return []
    names = []
    for file in glob_sorted(location, source.file):
        for match in re.finditer(source.says, read_text_or_empty(file)):
            names.append(match[0])
    return list(dict.fromkeys(names))


def _parse_lower_bound(spec: str) -> Version:
    """Return the oldest version that a requirement such as `>=9.1,<10` allows, or `()`."""
    match = re.search(r"(?:==|>=|~=)([0-9.]+)", spec)
    return parse_version(match[1]) if match else ()


def _find_toolkit_stack(framework: Stack, knowledge: Knowledge) -> Stack:
    """Return the stack whose toolkit a framework is built with, or else the framework."""
    for stack in knowledge.stack_with_dependencies(framework):
        if stack.toolkit:
            return stack
    return framework


def _read_stated_toolkit_version(location: Path, framework: Stack) -> Version:
    """Return the version of the toolkit that the package's source states, or `()`."""
    if not framework.toolkit_stated:
        return ()
    match = search_source_files(location, framework.toolkit_stated)
    return parse_version(match[1])[:2] if match else ()


def _find_declared_minimums(build: _Build, framework: Stack) -> dict[str, Version]:
    """Return the least version of each family that the framework checks against its metadata."""
    minimums = {}
    for family in framework.declared_minimums:
        if lower_bound := build.lower_bounds.get(family):
            minimums[family] = lower_bound[:2]
    return minimums


def _select_exact_versions(declared: Mapping[str, str]) -> dict[str, str]:
    """Return the requirements that use `==`.

    The foot of a range such as `~=12.0` can lack symbols that the build links.
    """
    return {family: spec for family, spec in declared.items() if spec.startswith("==")}


def _list_needs(build: _Build, toolkit_version: Version, loader: Loader) -> list[Need]:
    """Return all that a build asks for besides what it links."""
    needs = _list_visible_needs(build, loader.knowledge)
    visible_stems = set(map(library_stem, build.linked_names))
    for need in needs:
        visible_stems.add(library_stem(need.name))
    for need in _iter_manifest_needs(build, toolkit_version, loader):
        if library_stem(need.name) not in visible_stems:
            needs.append(need)
    needs += _iter_alternative_needs(build, loader.inspector)
    return needs


def _list_visible_needs(build: _Build, knowledge: Knowledge) -> list[Need]:
    """Return the needs whose names are in the opener, the source or a table of deferred needs."""
    needs = [Need(name, opener=build.opener) for name in build.names_in_opener]
    for name in build.names_in_source:
        needs.append(Need(name, required=not knowledge.family_of(name).feature))
    for binary in build.binaries:
        for name, required in binary.deferred_needs.items():
            if knowledge.is_toolkit_library(name):
                needs.append(Need(name, required, opener=binary.path))
    return needs


def _iter_manifest_needs(build: _Build, toolkit_version: Version, loader: Loader) -> Iterator[Need]:
    """Yield the needs that the manifest lists under `opens`, then the optional `may_open`."""
    for entries, required in ((build.files.opens, True), (build.files.may_open, False)):
        for entry in entries:
            for name in _expand_opens_entry(entry, toolkit_version, build.lower_bounds, loader):
                asked_as = f"{library_stem(name)}.so" if build.files.opens_bare else None
                yield Need(name, required, opener=build.opener, asked_as=asked_as)


def _expand_opens_entry(
    entry: str, toolkit_version: Version, lower_bounds: Mapping[str, Version], loader: Loader
) -> tuple[str, ...]:
    """Return the names behind one entry of `opens`, or none if the build hides their versions."""
    knowledge = loader.knowledge
    if entry in knowledge.families:
        return knowledge.library_names(entry, toolkit_version, loader.target.platform.system)
    majors = {}
    if toolkit_version:
        majors["toolkit"] = toolkit_version[0]
    if declared_version := lower_bounds.get(knowledge.family_of(entry).id):
        majors["declared"] = declared_version[0]
    try:
        return (entry.format(**majors),)
    except KeyError:
        return ()


def _iter_alternative_needs(build: _Build, inspector: Inspector) -> Iterator[Need]:
    """Yield a need for each library of which any of several releases will do, the newest first."""
    for own_pattern, linked_pattern in build.files.one_of.items():
        binaries = read_valid_binaries(glob_sorted(build.location, own_pattern), inspector)
        matching = set(fnmatch.filter(list_linked_names(binaries), linked_pattern))
        if matching:
            newest, *older = sorted(matching, key=library_major_version, reverse=True)
            yield Need(newest, alternatives=tuple(older))


def _find_preloads(
    build: _Build, toolkit: Toolkit, version: Version, needs: Sequence[Need], loader: Loader
) -> list[ConsumerBinary]:
    """Return the libraries that the package opens by path, ahead of any search."""
    names: list[str] = []
    if generation := toolkit.find_generation(version):
        names += generation.names.get(loader.target.platform.system, ())
    names += build.linked_names
    names += [need.name for need in needs]
    names_by_stem = {library_stem(name): name for name in names}

    major = format_version(version[:1])
    entries = []
    for preload in build.files.preloads:
        if not search_source_files(build.location, preload.when):
            continue
        patterns = [folder.format(toolkit=major) for folder in preload.folders]
        folders = expand_folder_patterns(build.location, patterns, loader.variables)
        for name in filter(None, map(names_by_stem.get, preload.stems)):
            if path := _find_library_in(folders, name):
                entries.append(ConsumerBinary(path, required=False, preloaded=True))
    return entries


def _find_library_in(folders: Iterable[Path], name: str) -> Path | None:
    """Return a library's file in the first folder that has it.

    It may be there under its bare name alone, since a wheel cannot hold a link.
    """
    spellings = (name, f"{library_stem(name)}.so")
    for folder in folders:
        if path := find_first_match(folder, spellings):
            return path
    return None


def _add_bundled_sublibrary_needs(
    consumer: Consumer, binary: Binary, knowledge: Knowledge
) -> Consumer:
    """Return a consumer that also needs the parts of each bundled library that a binary links.

    A wheel that holds only cuDNN's main library still opens the parts, by their plain names.
    """
    for name in binary.needed:
        match = _AUDITWHEEL_NAME.fullmatch(name)
        if not match:
            continue
        version = parse_version(match[2])
        plain_name = f"{match[1]}.so.{format_version(version[:1])}"
        family = knowledge.family_of(plain_name)
        sublibraries = family.required_sublibraries(plain_name)
        if not sublibraries:
            continue
        main_library = binary.path.with_name(name)
        needs = [Need(sublibrary, opener=main_library) for sublibrary in sublibraries]
        consumer = replace(
            consumer,
            needs=(*consumer.needs, *needs),
            minimums={**consumer.minimums, family.id: version},
            bundled={**consumer.bundled, family.id: version},
            declared={**consumer.declared, family.id: f"=={format_version(version)}.*"},
        )
    return consumer
