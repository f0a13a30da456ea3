"""A package that holds one library for each version of a toolkit, and opens the one that suits."""

from dataclasses import replace

from libshim.host.folders import glob_sorted
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.need import Consumer, ConsumerBinary
from libshim.model.stack import Builds
from libshim.model.versions import Version, format_version, parse_version
from libshim.needs.linked import read_gpu_kernels, search_source_files


def select_toolkit_build(
    consumer: Consumer, builds: Builds, host: Consumer, loader: Loader
) -> Consumer:
    """`host` is imported first, so whatever that loads is there already."""
    ((toolkit, wanted),) = host.built_with.items()
    files = glob_sorted(consumer.location, builds.file.format("[0-9]*[0-9]"))
    held = {_parse_compact_version(file.name): file for file in files}
    chosen = _parse_compact_version(loader.variables.get(builds.variable, ""))
    version = chosen or wanted
    if not chosen and builds.any_minor and search_source_files(consumer.location, builds.any_minor):
        near = sorted(own for own in held if own[:1] == wanted[:1])
        version = max((own for own in near if own <= wanted), default=next(iter(near), wanted))
    if version not in held:
        title = f"{loader.knowledge.toolkits[toolkit].title} {format_version(version)}"
        asker = f"`{builds.variable}` names" if chosen else f"{host.title} was built with"
        message = f"{consumer.title} has no library for {title}, which {asker}."
        hint = f"unset `{builds.variable}`." if chosen else f"upgrade `{consumer.name}`."
        code = loader.knowledge.toolkits[toolkit].mismatch
        return replace(consumer, notes=(Finding(code, "error", message, hint),))
    first = (replace(entry, required=False, preloaded=True) for entry in host.entries)
    return replace(
        consumer,
        entries=(*first, ConsumerBinary(held[version], is_module=False)),
        built_with={toolkit: version},
        notes=(),
        kernels=read_gpu_kernels([held[version]], loader.inspector),
    )


def _parse_compact_version(text: str) -> Version:
    """12.4 is written `124`."""
    return next((divmod(number, 10) for number in parse_version(text)), ())
