"""A package's needs, read from its binaries and metadata: what it links, names and preloads."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import Template

from libshim.binaries.inspector import Inspector, find_strings
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.model.kernels import Kernels
from libshim.model.names import library_major_version, library_stem
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.stack import Files, Source, Stack
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, format_version, parse_version
from libshim.needs.toolkit_version import detect_toolkit_version

# auditwheel's name for a library that it copied into a wheel: `libcudnn-463fd6d5.so.8.9.7`.
_AUDITWHEEL_NAME = re.compile(r"(lib\w+)-[0-9a-f]{8}\.so\.([0-9.]+)")


def glob_patterns(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return list(
        dict.fromkeys(path for pattern in patterns for path in glob_sorted(folder, pattern))
    )


def expand_folder_patterns(
    base: Path, patterns: Iterable[str], variables: Mapping[str, str]
) -> list[Path]:
    """An absolute one stands as it is, so that a report can say that it was tried."""
    folders = []
    for pattern in patterns:
        with suppress(KeyError):  # The variable is not set.
            text = Template(pattern).substitute(variables)
            folders += [Path(text)] if os.path.isabs(text) else glob_sorted(base, text)
    return folders


def add_needs_from_binaries(consumer: Consumer, framework: Stack, loader: Loader) -> Consumer:
    knowledge, system = loader.knowledge, loader.target.platform.system
    files, location = framework.files[system], consumer.location
    opener = next(iter(glob_patterns(location, files.opener)), None)
    paths = [entry.path for entry in consumer.entries if entry.required]
    paths += [opener] if opener else []
    binaries = list(read_valid_binaries(paths, loader.inspector))
    linked = [name for binary in binaries for name in binary.needed]
    try:
        named = _find_names_in_binary(opener, files) if opener else []
    except BadBinary:  # Reported when the import is traced.
        return consumer

    stack = next(
        (stack for stack in knowledge.stack_with_dependencies(framework) if stack.toolkit),
        framework,
    )
    toolkit = stack.toolkit or Toolkit()
    spelt = _find_names_in_source(location, files.named_in) if files.named_in else []
    evidence = [*linked, *named, *spelt]
    version, notes = detect_toolkit_version(
        consumer, toolkit, evidence, _read_stated_toolkit_version(location, framework)
    )
    kernels = read_gpu_kernels(glob_patterns(location, files.kernels), loader.inspector)
    shows_none = (files.strings and not named) or (
        framework.falls_back and not kernels.oldest_capability
    )
    if shows_none and not version and len(binaries) == len(paths):
        return replace(consumer, cpu_only=True)

    floors = {family: _parse_lower_bound(spec) for family, spec in consumer.declared.items()}
    needs = [Need(name, opener=opener) for name in named]
    needs += [Need(name, not knowledge.family_of(name).feature) for name in spelt]
    needs += [
        Need(name, required, opener=binary.path)
        for binary in binaries
        for name, required in binary.deferred_needs.items()
        if knowledge.is_toolkit_library(name)
    ]
    shown = {library_stem(name) for name in (*linked, *(need.name for need in needs))}
    for entries, required in ((files.opens, True), (files.may_open, False)):
        names = (
            name
            for entry in entries
            for name in _expand_opens_entry(entry, version, floors, loader)
        )
        for name in (name for name in names if library_stem(name) not in shown):
            bare = f"{library_stem(name)}.so" if files.opens_bare else None
            needs.append(Need(name, required, opener=opener, asked_as=bare))

    needs += _iter_alternative_needs(location, files, loader.inspector)

    generation = toolkit.find_generation(version)
    usual = generation.names.get(system, ()) if generation else ()
    wanted = [*usual, *linked, *(need.name for need in needs)]
    preloads = _iter_preload_entries(location, files, version, wanted, loader.variables)
    least = {
        family: floors[family][:2] for family in framework.declared_minimums if floors.get(family)
    }
    consumer = replace(
        consumer,
        built_with={stack.name: version} if version else {},
        entries=(*preloads, *consumer.entries),
        needs=(*needs, *consumer.needs),
        minimums={**consumer.minimums, **least},
        # The foot of a range such as `~=12.0` can lack symbols that the build links.
        declared={f: spec for f, spec in consumer.declared.items() if spec.startswith("==")},
        kernels=kernels,
        notes=notes,
    )
    for binary in binaries:
        consumer = _add_bundled_sublibrary_needs(consumer, binary, knowledge)
    return consumer


def read_gpu_kernels(paths: Iterable[Path], inspector: Inspector) -> Kernels:
    """Those of the first binary that has any."""
    for binary in read_valid_binaries(paths, inspector):
        with suppress(BadBinary):  # A table that the loader ignores may be damaged.
            if (kernels := inspector.kernels(binary)).oldest_capability:
                return kernels
    return Kernels()


def read_valid_binaries(paths: Iterable[Path], inspector: Inspector) -> Iterator[Binary]:
    for path in paths:
        with suppress(BadBinary):  # Reported when the import is traced.
            yield inspector.read(path)


def _iter_alternative_needs(location: Path, files: Files, inspector: Inspector) -> Iterator[Need]:
    for own, other in files.one_of.items():
        linked = (
            n
            for binary in read_valid_binaries(glob_sorted(location, own), inspector)
            for n in binary.needed
        )
        names = sorted({*fnmatch.filter(linked, other)}, key=library_major_version, reverse=True)
        yield from (Need(name, alternatives=tuple(names[1:])) for name in names[:1])


def _find_names_in_binary(opener: Path, files: Files) -> list[str]:
    found = (find_strings(opener, rf"{expression}(?=\0)") for expression in files.strings)
    return sorted(set().union(*found))


def _find_names_in_source(location: Path, source: Source) -> list[str]:
    texts = map(read_text_or_empty, glob_sorted(location, source.file))
    found = (match[0] for text in texts for match in re.finditer(source.says, text))
    return list(dict.fromkeys(found))


def search_source_files(location: Path, source: Source) -> re.Match[str] | None:
    texts = map(read_text_or_empty, glob_sorted(location, source.file))
    return next(filter(None, (re.search(source.says, text) for text in texts)), None)


def _read_stated_toolkit_version(location: Path, framework: Stack) -> Version:
    said = (
        search_source_files(location, framework.toolkit_stated)
        if framework.toolkit_stated
        else None
    )
    return parse_version(said[1])[:2] if said else ()


def _parse_lower_bound(spec: str) -> Version:
    floor = re.search(r"(?:==|>=|~=)([0-9.]+)", spec)
    return parse_version(floor[1]) if floor else ()


def _expand_opens_entry(
    entry: str, toolkit: Version, floors: Mapping[str, Version], loader: Loader
) -> tuple[str, ...]:
    """The names behind one entry of `opens`. None, if this build does not show their versions."""
    knowledge = loader.knowledge
    if entry in knowledge.families:
        return knowledge.library_names(entry, toolkit, loader.target.platform.system)
    versions = {"toolkit": toolkit, "declared": floors.get(knowledge.family_of(entry).id, ())}
    try:
        return (entry.format(**{key: version[0] for key, version in versions.items() if version}),)
    except KeyError:
        return ()


def _iter_preload_entries(
    location: Path, files: Files, toolkit: Version, names: list[str], variables: Mapping[str, str]
) -> Iterator[ConsumerBinary]:
    by_stem = {library_stem(name): name for name in names}
    for preload in files.preloads:
        if search_source_files(location, preload.when):
            patterns = [
                folder.format(toolkit=format_version(toolkit[:1])) for folder in preload.folders
            ]
            folders = expand_folder_patterns(location, patterns, variables)
            for name in filter(None, map(by_stem.get, preload.stems)):
                spellings = (name, f"{library_stem(name)}.so")  # A wheel cannot hold a link.
                paths = [path for folder in folders for path in glob_patterns(folder, spellings)]
                yield from (
                    ConsumerBinary(path, required=False, preloaded=True) for path in paths[:1]
                )


def _add_bundled_sublibrary_needs(
    consumer: Consumer, binary: Binary, knowledge: Knowledge
) -> Consumer:
    """A wheel that holds only cuDNN's main library still opens the parts, by their plain names."""
    for name in binary.needed:
        if not (match := _AUDITWHEEL_NAME.fullmatch(name)):
            continue
        version = parse_version(match[2])
        plain = f"{match[1]}.so.{format_version(version[:1])}"
        family, main = knowledge.family_of(plain), binary.path.with_name(name)
        if parts := family.required_sublibraries(plain):
            consumer = replace(
                consumer,
                needs=(*consumer.needs, *(Need(part, opener=main) for part in parts)),
                minimums={**consumer.minimums, family.id: version},
                bundled={**consumer.bundled, family.id: version},
                declared={**consumer.declared, family.id: f"=={format_version(version)}.*"},
            )
    return consumer
