"""The installed packages that a manifest describes."""

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.names import compile_globs
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.stack import Files, OwnCopy, Stack
from libshim.model.target import Distribution, Target
from libshim.model.versions import parse_version
from libshim.needs.composed_names import add_composed_needs
from libshim.needs.linked import add_needs_from_binaries
from libshim.needs.package_files import (
    expand_folder_patterns,
    find_first_match,
    glob_patterns,
    search_source_files,
)
from libshim.needs.toolkit_builds import select_toolkit_build


def find_framework_consumers(loader: Loader) -> list[Consumer]:
    """Return a consumer for each framework that is installed in the target."""
    installed = {}
    for framework in loader.knowledge.frameworks:
        if installation := _find_installation(framework, loader.target):
            distribution, location = installation
            installed[framework.name] = _build_consumer(framework, distribution, location, loader)

    consumers = []
    for consumer in installed.values():
        if matched := _match_base_framework(consumer, installed, loader):
            consumers.append(matched)
    return consumers


def _match_base_framework(
    consumer: Consumer, installed: Mapping[str, Consumer], loader: Loader
) -> Consumer | None:
    """Return a consumer with the build that suits the framework that it extends, if it extends one.

    Return None if that framework has no toolkit. The consumer is then a package like any other.
    """
    if not consumer.stack:
        return consumer
    builds = _files_on_this_system(consumer.stack, loader).builds
    if not builds:
        return consumer
    base = installed.get(builds.extends)
    if not (base and base.built_with):
        return None
    return select_toolkit_build(consumer, builds, base, loader)


def _files_on_this_system(framework: Stack, loader: Loader) -> Files:
    return framework.files.get(loader.target.platform.system, Files())


def _find_installation(framework: Stack, target: Target) -> tuple[Distribution, Path] | None:
    """Return the distribution and folder of the copy of a framework that an import would get.

    That is the copy in the first folder on the import path that has one.
    """
    is_known_here = target.platform.system in framework.files or framework.cpu_builds
    if not (is_known_here and target.interpreter):
        return None
    for site in target.interpreter.import_path:
        location = _find_package_folder(framework, site)
        if not location:
            continue
        distribution = _find_distribution(framework, site, target)
        if not distribution:
            continue
        if framework.when and not search_source_files(location, framework.when):
            return None
        return distribution, location
    return None


def _find_package_folder(framework: Stack, site: Path) -> Path | None:
    """Return the folder of the first of a framework's top-level packages that is in `site`."""
    for name in framework.modules:
        if os.path.isdir(site / name):
            return site / name
    return None


def _find_distribution(framework: Stack, site: Path, target: Target) -> Distribution | None:
    """Return the most telling of a framework's distributions that is installed in `site`."""
    in_site = [each for each in target.distributions if each.site_directory == site]
    for pattern in framework.distributions:
        for distribution in in_site:
            if fnmatch.fnmatchcase(distribution.name, pattern):
                return distribution
    return None


def _build_consumer(
    framework: Stack, distribution: Distribution, location: Path, loader: Loader
) -> Consumer:
    """Return one installed framework as a consumer, with all its needs."""
    files = _files_on_this_system(framework, loader)
    consumer = Consumer(
        name=framework.name,
        location=location,
        modules=framework.modules,
        distribution=distribution,
        stack=framework,
        entries=_find_entries(location, files),
        minimums={family: parse_version(least) for family, least in framework.minimums.items()},
        declared=_read_declared_versions(distribution, loader.knowledge),
        dll_folders=files.dll_folders,
    )
    for platform, pattern in files.other_gpus.items():
        if glob_patterns(location, [pattern]):
            return replace(consumer, notes=(_other_gpu_finding(distribution, platform),))

    consumer = _add_library_needs(consumer, framework, distribution, loader)
    if consumer.cpu_only:
        wants_gpu = _is_gpu_expected(framework, loader.target)
        return replace(consumer, entries=(), needs=(), wants_gpu=wants_gpu)
    return _add_tool_needs(consumer, framework, loader)


def _find_entries(location: Path, files: Files) -> tuple[ConsumerBinary, ...]:
    """Return a framework's own binaries, in the order in which it loads them."""
    entries = []
    for path in glob_patterns(location, files.required):
        entries.append(ConsumerBinary(path))
    for path in glob_patterns(location, files.plugins):
        entries.append(ConsumerBinary(path, is_module=False))
    for path in glob_patterns(location, files.optional):
        entries.append(ConsumerBinary(path, required=False, is_module=path.suffix != ".dll"))
    return tuple(entries)


def _read_declared_versions(distribution: Distribution, knowledge: Knowledge) -> dict[str, str]:
    """Return the versions of a toolkit's wheels that a distribution requires, by family."""
    declared: dict[str, str] = {}
    for requirement in distribution.requirements:
        match = re.match(r"([\w.-]+)(?:\[.*?\])?[ (]*([<>=!~][^;)]*)", requirement)
        if not match:
            continue
        name, spec = match.groups()
        if name.replace("-", "_").startswith(knowledge.wheel_prefixes):
            for family in knowledge.families_in_package(name):
                declared.setdefault(family, spec.replace(" ", ""))
    return declared


def _add_library_needs(
    consumer: Consumer, framework: Stack, distribution: Distribution, loader: Loader
) -> Consumer:
    """Return a consumer with the libraries that it needs, or marked as a CPU or a broken build."""
    files = _files_on_this_system(framework, loader)
    if framework.composed:
        release = framework.find_release(parse_version(distribution.version))
        opener = find_first_match(consumer.location, files.opener)
        return add_composed_needs(consumer, framework.composed, release, opener, loader)
    if _is_cpu_build(framework, distribution, consumer.location, loader.target):
        return replace(consumer, cpu_only=True)
    if files.required and not glob_patterns(consumer.location, files.required):
        return replace(consumer, entries=(), notes=(_missing_binaries_finding(distribution),))
    return add_needs_from_binaries(consumer, framework, loader)


def _is_cpu_build(
    framework: Stack, distribution: Distribution, location: Path, target: Target
) -> bool:
    """Say whether the system, or the names of a build's files, show that it has no GPU code."""
    files = framework.files.get(target.platform.system)
    if files is None:
        return True
    if files.gpu_code and not glob_patterns(location, files.gpu_code):
        return True
    modules = glob_patterns(location, files.required)
    return _is_overwritten(distribution, modules, framework, target)


def _is_overwritten(
    distribution: Distribution, modules: list[Path], framework: Stack, target: Target
) -> bool:
    """Say whether a CPU build has been installed over one of a GPU build's modules.

    That leaves the rest of the GPU build's files behind.
    """
    for cpu_build in _find_cpu_builds_beside(distribution, framework, target):
        for module in modules:
            if _is_in_record(module, cpu_build) and not _is_in_record(module, distribution):
                return True
    return False


def _find_cpu_builds_beside(
    distribution: Distribution, framework: Stack, target: Target
) -> list[Distribution]:
    """Return the framework's other distributions in the same folder that are not for a GPU."""
    is_of_framework = compile_globs(framework.distributions).match
    is_for_gpu = compile_globs(framework.gpu_signs or ("*",)).match
    cpu_builds = []
    for other in target.distributions:
        if is_of_framework(other.name) and not is_for_gpu(other.name):
            is_beside = other.site_directory == distribution.site_directory
            if is_beside and other != distribution:
                cpu_builds.append(other)
    return cpu_builds


def _is_in_record(file: Path, distribution: Distribution) -> bool:
    """Say whether a distribution's `RECORD` lists a file with the size that it has on disk."""
    line = rf"{re.escape(file.name)},[^,]*,{file.stat().st_size}$"
    return file in distribution.files_matching(line)


def _is_gpu_expected(framework: Stack, target: Target) -> bool:
    """Say whether what is installed shows a wish to run a framework on the GPU."""
    if framework.gpu_signs is None:
        return True
    names = [package.name for package in target.distributions]
    names += [package.name for package in target.conda_packages]
    return any(map(compile_globs(framework.gpu_signs).match, names))


def _add_tool_needs(consumer: Consumer, framework: Stack, loader: Loader) -> Consumer:
    """Return a consumer that also needs the programs and data files that its stack looks for."""
    knowledge = loader.knowledge
    system = loader.target.platform.system
    stack = _find_tools_stack(framework, knowledge)
    if not (stack and stack.tools):
        return consumer
    tools = stack.tools
    version = consumer.toolkit_for(knowledge.families[tools.families[0]])
    if version and version < parse_version(tools.from_toolkit):
        return consumer

    folder_patterns = tools.folders.get(system, ())
    if tools.families[0] in consumer.declared:  # A build that names the wheel also looks in it.
        folder_patterns += tools.wheel_folders
    folders = expand_folder_patterns(consumer.location.parent, folder_patterns, loader.variables)
    needs = _list_tool_needs(tools.families, tools.required, loader)
    if any(_is_own_copy_in_use(copy, consumer, loader) for copy in tools.own_copies):
        needs = [replace(need, required=False, is_offered=True) for need in needs]
    for extra in _list_tool_needs(tools.extras, False, loader):
        needs.append(replace(extra, is_offered=True))
    return replace(
        consumer,
        needs=(*consumer.needs, *needs),
        tools=stack,
        tool_folders=(*consumer.tool_folders, *folders),
    )


def _list_tool_needs(family_ids: Sequence[str], is_required: bool, loader: Loader) -> list[Need]:
    """Return a need for the first file of each of these families."""
    needs = []
    for family_id in family_ids:
        family = loader.knowledge.families[family_id]
        if names := family.file_patterns(loader.target.platform.system):
            needs.append(Need(names[0], is_required, kind=family.need_kind))
    return needs


def _is_own_copy_in_use(copy: OwnCopy, consumer: Consumer, loader: Loader) -> bool:
    """Say whether a package has a copy of its tools, and the library that it is for is here."""
    if not (consumer.location / copy.file).exists():
        return False
    folders = loader.knowledge.places[loader.target.platform.system].in_site_packages
    patterns = [f"{folder}/{copy.for_library}" for folder in folders]
    if find_first_match(consumer.location.parent, patterns):
        return True
    return bool(loader.new_process().find(copy.for_library))


def _find_tools_stack(framework: Stack, knowledge: Knowledge) -> Stack | None:
    """Return the stack that says how a framework looks for tools, if any does."""
    for stack in knowledge.stack_with_dependencies(framework):
        if stack.tools:
            return stack
    return None


def _other_gpu_finding(distribution: Distribution, platform: str) -> Finding:
    """Return the note for a build for another maker's GPUs, such as ROCm's."""
    return Finding(
        "not-checked",
        "info",
        f"{distribution.name} {distribution.version} is built for {platform}, so its libraries "
        "were checked, and not its driver or GPU.",
        "`libshim verify` computes on the GPU.",
    )


def _missing_binaries_finding(distribution: Distribution) -> Finding:
    """Return the error for a framework whose own binaries are gone."""
    return Finding(
        "broken-file",
        "error",
        f"{distribution.name} {distribution.version} has lost its own binaries, as happens when "
        "a package that shared its folder is uninstalled.",
        f"uninstall `{distribution.name}`, install it again, then run `libshim fix`.",
    )
