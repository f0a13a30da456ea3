"""Packages that are built against a stack, as flash-attn is against PyTorch."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import real_path
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.names import compile_globs, normalize_package_name
from libshim.model.need import Consumer
from libshim.model.stack import Extensions
from libshim.needs.package_files import glob_patterns, read_valid_binaries


def check_extension_compatibility(
    consumer: Consumer, frameworks: Iterable[Consumer], loader: Loader
) -> Consumer:
    """Return the consumer, with a finding if it was built for another release of a framework.

    Such a consumer is left with no needs, since no library can help, and that release's libraries
    must never be loaded beside this one's.
    """
    is_required_by_path = {}
    for entry in consumer.entries:
        if not entry.preloaded:
            is_required_by_path[real_path(entry.path)] = entry.required
    for framework in frameworks:
        if missing := _find_mismatch(consumer, is_required_by_path, framework, loader):
            finding = _build_mismatch_finding(consumer, framework, missing)
            return replace(consumer, entries=(), needs=(), built_with={}, notes=(finding,))
    return consumer


def _find_mismatch(
    consumer: Consumer,
    is_required_by_path: Mapping[Path, bool],
    framework: Consumer,
    loader: Loader,
) -> str | None:
    """Return a library or symbol that a consumer cannot do without, and that a framework lacks."""
    if not (framework.stack and framework.stack.extensions):
        return None
    inspector = loader.inspector
    extensions = framework.stack.extensions
    is_framework_library = compile_globs(extensions.libraries).match
    linking = []
    for binary in read_valid_binaries(is_required_by_path, inspector):
        if any(map(is_framework_library, binary.needed)):
            linking.append(binary)
    if not linking:
        return None

    paths = glob_patterns(framework.location / extensions.folder, extensions.libraries)
    if consumer.distribution:
        paths += consumer.distribution.binaries
    else:
        paths += is_required_by_path.keys()
    suppliers = list(read_valid_binaries(paths, inspector))
    missing_by_path = {}
    for binary in linking:
        missing = _find_missing_library(binary, suppliers, extensions)
        if not missing:
            nearby = [*suppliers, *_list_linked_files(binary, loader)]
            missing = _find_missing_symbol(binary, nearby, extensions, inspector)
        missing_by_path[binary.path] = missing

    # Some packages bring a build for each of several releases.
    no_build_fits = all(missing_by_path.values())
    for path, missing in missing_by_path.items():
        if missing and (is_required_by_path[path] or no_build_fits):
            return missing
    return None


def _list_linked_files(binary: Binary, loader: Loader) -> list[Binary]:
    """Return the files that a binary finds by itself. In conda, Abseil is a package of its own."""
    lookups = loader.new_process().import_module(binary.path).lookups
    return [lookup.found.binary for lookup in lookups if lookup.found]


def _find_missing_library(
    binary: Binary, suppliers: Sequence[Binary], extensions: Extensions
) -> str | None:
    """Return a library of the framework that a binary links, and that is not among `suppliers`."""
    supplied = {supplier.path.name.lower() for supplier in suppliers}
    for name in filter(compile_globs(extensions.libraries).match, binary.needed):
        if name.lower() not in supplied:
            return name
    return None


def _find_missing_symbol(
    binary: Binary, suppliers: Sequence[Binary], extensions: Extensions, inspector: Inspector
) -> str | None:
    """Return the shortest symbol of the framework that a binary uses, and no supplier defines."""
    is_framework_symbol = re.compile(extensions.symbols).search
    try:
        missing = set(filter(is_framework_symbol, inspector.undefined_symbols(binary)))
        for supplier in suppliers:
            if not missing:
                break
            missing = missing - inspector.exports(supplier)
    except BadBinary:  # A symbol table that cannot be read refutes nothing.
        return None
    return min(missing, key=lambda symbol: (len(symbol), symbol), default=None)


def _build_mismatch_finding(consumer: Consumer, framework: Consumer, missing: str) -> Finding:
    """Return the error for a consumer that was built for another build of a framework."""
    name = _distribution_name(framework)
    own_name = _distribution_name(consumer)
    title = framework.title
    versions = _find_unmet_requirement(consumer, framework)
    built_for = f"another build of {name}"
    if versions:
        built_for = f"{name} {versions.removeprefix('==')}"
        hint = f"install `{name}{versions}`, or the release of `{own_name}` that goes with {title}."
    elif framework.cpu_only:
        hint = f"install a GPU build of `{name}`, or a CPU build of `{own_name}`."
    else:
        hint = (
            f"install a build of `{own_name}` for {title}, or compile it again in this environment."
        )
    message = f"{consumer.title} was built for {built_for}: {title} has no `{missing}`."
    return Finding("missing-symbol", "error", message, hint)


def _distribution_name(consumer: Consumer) -> str:
    return consumer.distribution.name if consumer.distribution else consumer.name


def _find_unmet_requirement(consumer: Consumer, framework: Consumer) -> str | None:
    """Return the versions of a framework that a consumer requires, if this is none of them.

    A requirement on any of its distributions counts: `tensorflow-cpu` stands for `tensorflow`.
    """
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.version import InvalidVersion

    if not (consumer.distribution and framework.distribution and framework.stack):
        return None
    is_framework = compile_globs(framework.stack.distributions).match
    for line in consumer.distribution.requirements:
        with suppress(InvalidRequirement, InvalidVersion):
            requirement = Requirement(line)
            versions = requirement.specifier
            is_met = versions.contains(framework.distribution.version, prereleases=True)
            if is_framework(normalize_package_name(requirement.name)) and not is_met:
                return ",".join(sorted(map(str, versions), reverse=True))
    return None
