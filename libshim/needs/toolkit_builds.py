"""A package that holds one library for each version of a toolkit, and opens the one that suits."""

from collections.abc import Iterable
from dataclasses import replace

from libshim.host.folders import glob_sorted
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.need import Consumer, ConsumerBinary
from libshim.model.stack import Builds
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, format_version, parse_version
from libshim.needs.package_files import read_gpu_kernels, search_source_files


def select_toolkit_build(
    consumer: Consumer, builds: Builds, base: Consumer, loader: Loader
) -> Consumer:
    """Return a consumer with the library that it will open, or with a finding if it has none.

    It takes the toolkit's version from its variable, or else from `base`, the framework that it
    extends. `base` is imported first, so whatever that loads is there already.
    """
    ((toolkit_name, base_version),) = base.built_with.items()
    files_by_version = {}
    for file in glob_sorted(consumer.location, builds.file.format("[0-9]*[0-9]")):
        files_by_version[_parse_compact_version(file.name)] = file
    forced_version = _parse_compact_version(loader.variables.get(builds.variable, ""))
    if forced_version:
        version = forced_version
    elif builds.any_minor and search_source_files(consumer.location, builds.any_minor):
        version = _find_nearest_minor(files_by_version, base_version)
    else:
        version = base_version

    if version not in files_by_version:
        toolkit = loader.knowledge.toolkits[toolkit_name]
        variable = builds.variable if forced_version else None
        finding = _missing_build_finding(consumer, base, toolkit, version, variable)
        return replace(consumer, notes=(finding,))

    library = files_by_version[version]
    entries = []
    for entry in base.entries:
        entries.append(replace(entry, required=False, preloaded=True))
    entries.append(ConsumerBinary(library, is_module=False))
    return replace(
        consumer,
        entries=tuple(entries),
        built_with={toolkit_name: version},
        notes=(),
        kernels=read_gpu_kernels([library], loader.inspector),
    )


def _parse_compact_version(text: str) -> Version:
    """Return the first version in a text, where 12.4 is written `124`, or `()`."""
    numbers = parse_version(text)
    return divmod(numbers[0], 10) if numbers else ()


def _find_nearest_minor(available: Iterable[Version], wanted: Version) -> Version:
    """Return the newest version of the wanted major that is not too new, or else its oldest.

    If that major has none, return `wanted` itself.
    """
    same_major = [version for version in available if version[:1] == wanted[:1]]
    not_newer = [version for version in same_major if version <= wanted]
    if not_newer:
        return max(not_newer)
    return min(same_major, default=wanted)


def _missing_build_finding(
    consumer: Consumer, base: Consumer, toolkit: Toolkit, version: Version, variable: str | None
) -> Finding:
    """Return the error for a version with no library, which `variable` or else `base` asks for."""
    if variable is None:
        reason = f"{base.title} was built with"
        hint = f"upgrade `{consumer.name}`."
    else:
        reason = f"`{variable}` names"
        hint = f"unset `{variable}`."
    wanted = f"{toolkit.title} {format_version(version)}"
    message = f"{consumer.title} has no library for {wanted}, which {reason}."
    return Finding(toolkit.mismatch, "error", message, hint)
