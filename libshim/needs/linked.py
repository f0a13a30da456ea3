"""A package's needs, read from its binaries and metadata: what it links, names and preloads."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from string import Template

from libshim.binaries.inspector import Inspector, strings_matching
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import matching
from libshim.host.text import text_or_nothing
from libshim.knowledge import Knowledge
from libshim.loader.systems import Loader
from libshim.model.kernels import Kernels
from libshim.model.names import name_major, stem_of
from libshim.model.need import Consumer, Entry, Need
from libshim.model.stack import Files, Source, Stack
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, dotted, parse_version
from libshim.needs.built_with import built_with

# auditwheel's name for a library that it copied into a wheel: `libcudnn-463fd6d5.so.8.9.7`.
_BUNDLED = re.compile(r"(lib\w+)-[0-9a-f]{8}\.so\.([0-9.]+)")


def matching_any(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return list(dict.fromkeys(path for pattern in patterns for path in matching(folder, pattern)))


def folders_meant(base: Path, patterns: Iterable[str], variables: Mapping[str, str]) -> list[Path]:
    """An absolute one stands as it is, so that a report can say that it was tried."""
    folders = []
    for pattern in patterns:
        with suppress(KeyError):  # The variable is not set.
            text = Template(pattern).substitute(variables)
            folders += [Path(text)] if os.path.isabs(text) else matching(base, text)
    return folders


def with_linked_names(consumer: Consumer, framework: Stack, loader: Loader) -> Consumer:
    knowledge, system = loader.knowledge, loader.target.platform.system
    files, location = framework.files[system], consumer.location
    opener = next(iter(matching_any(location, files.opener)), None)
    paths = [entry.path for entry in consumer.entries if entry.required]
    paths += [opener] if opener else []
    binaries = list(readable(paths, loader.inspector))
    linked = [name for binary in binaries for name in binary.needed]
    try:
        named = _whole_strings(opener, files) if opener else []
    except BadBinary:  # Reported when the import is traced.
        return consumer

    stack = next((stack for stack in knowledge.used_by(framework) if stack.toolkit), framework)
    toolkit = stack.toolkit or Toolkit()
    spelt = _named_in(location, files.named_in) if files.named_in else []
    evidence = [*linked, *named, *spelt]
    version, notes = built_with(consumer, toolkit, evidence, _stated(location, framework))
    kernels = kernels_in(matching_any(location, files.kernels), loader.inspector)
    shows_none = (files.strings and not named) or (framework.falls_back and not kernels.oldest)
    if shows_none and not version and len(binaries) == len(paths):
        return replace(consumer, cpu_only=True)

    floors = {family: _lowest(spec) for family, spec in consumer.declared.items()}
    needs = [Need(name, opener=opener) for name in named]
    needs += [Need(name, not knowledge.family_of(name).feature) for name in spelt]
    needs += [
        Need(name, required, opener=binary.path)
        for binary in binaries
        for name, required in binary.deferred.items()
        if knowledge.in_a_toolkit(name)
    ]
    shown = {stem_of(name) for name in (*linked, *(need.name for need in needs))}
    for entries, required in ((files.opens, True), (files.may_open, False)):
        names = (name for entry in entries for name in _spelt(entry, version, floors, loader))
        for name in (name for name in names if stem_of(name) not in shown):
            bare = f"{stem_of(name)}.so" if files.opens_bare else None
            needs.append(Need(name, required, opener=opener, asked_as=bare))

    needs += _alternatives(location, files, loader.inspector)

    generation = toolkit.generation(version)
    usual = generation.names.get(system, ()) if generation else ()
    wanted = [*usual, *linked, *(need.name for need in needs)]
    preloads = _preloads(location, files, version, wanted, loader.variables)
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
        consumer = _with_bundled_parts(consumer, binary, knowledge)
    return consumer


def kernels_in(paths: Iterable[Path], inspector: Inspector) -> Kernels:
    """Those of the first binary that has any."""
    for binary in readable(paths, inspector):
        with suppress(BadBinary):  # A table that the loader ignores may be damaged.
            if (kernels := inspector.kernels(binary)).oldest:
                return kernels
    return Kernels()


def readable(paths: Iterable[Path], inspector: Inspector) -> Iterator[Binary]:
    for path in paths:
        with suppress(BadBinary):  # Reported when the import is traced.
            yield inspector.read(path)


def _alternatives(location: Path, files: Files, inspector: Inspector) -> Iterator[Need]:
    for own, other in files.one_of.items():
        linked = (
            n for binary in readable(matching(location, own), inspector) for n in binary.needed
        )
        names = sorted({*fnmatch.filter(linked, other)}, key=name_major, reverse=True)
        yield from (Need(name, spellings=tuple(names[1:])) for name in names[:1])


def _whole_strings(opener: Path, files: Files) -> list[str]:
    found = (strings_matching(opener, rf"{expression}(?=\0)") for expression in files.strings)
    return sorted(set().union(*found))


def _named_in(location: Path, source: Source) -> list[str]:
    texts = map(text_or_nothing, matching(location, source.file))
    found = (match[0] for text in texts for match in re.finditer(source.says, text))
    return list(dict.fromkeys(found))


def said_in(location: Path, source: Source) -> re.Match[str] | None:
    texts = map(text_or_nothing, matching(location, source.file))
    return next(filter(None, (re.search(source.says, text) for text in texts)), None)


def _stated(location: Path, framework: Stack) -> Version:
    said = said_in(location, framework.toolkit_stated) if framework.toolkit_stated else None
    return parse_version(said[1])[:2] if said else ()


def _lowest(spec: str) -> Version:
    floor = re.search(r"(?:==|>=|~=)([0-9.]+)", spec)
    return parse_version(floor[1]) if floor else ()


def _spelt(
    entry: str, toolkit: Version, floors: Mapping[str, Version], loader: Loader
) -> tuple[str, ...]:
    """The names behind one entry of `opens`. None, if this build does not show their versions."""
    knowledge = loader.knowledge
    if entry in knowledge.families:
        return knowledge.names_of(entry, toolkit, loader.target.platform.system)
    versions = {"toolkit": toolkit, "declared": floors.get(knowledge.family_of(entry).id, ())}
    try:
        return (entry.format(**{key: version[0] for key, version in versions.items() if version}),)
    except KeyError:
        return ()


def _preloads(
    location: Path, files: Files, toolkit: Version, names: list[str], variables: Mapping[str, str]
) -> Iterator[Entry]:
    by_stem = {stem_of(name): name for name in names}
    for preload in files.preloads:
        if said_in(location, preload.when):
            patterns = [folder.format(toolkit=dotted(toolkit[:1])) for folder in preload.folders]
            folders = folders_meant(location, patterns, variables)
            for name in filter(None, map(by_stem.get, preload.stems)):
                spellings = (name, f"{stem_of(name)}.so")  # A wheel cannot hold a link.
                paths = [path for folder in folders for path in matching_any(folder, spellings)]
                yield from (Entry(path, required=False, preloaded=True) for path in paths[:1])


def _with_bundled_parts(consumer: Consumer, binary: Binary, knowledge: Knowledge) -> Consumer:
    """A wheel that holds only cuDNN's main library still opens the parts, by their plain names."""
    for name in binary.needed:
        if not (match := _BUNDLED.fullmatch(name)):
            continue
        version = parse_version(match[2])
        plain = f"{match[1]}.so.{dotted(version[:1])}"
        family, main = knowledge.family_of(plain), binary.path.with_name(name)
        if parts := family.parts_of(plain):
            consumer = replace(
                consumer,
                needs=(*consumer.needs, *(Need(part, opener=main) for part in parts)),
                minimums={**consumer.minimums, family.id: version},
                bundled={**consumer.bundled, family.id: version},
                declared={**consumer.declared, family.id: f"=={dotted(version)}.*"},
            )
    return consumer
