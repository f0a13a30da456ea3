"""The installed packages that a manifest describes."""

import fnmatch
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.names import compile_globs
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.stack import Files, Stack
from libshim.model.target import Distribution, Target
from libshim.model.versions import parse_version
from libshim.needs.composed_names import add_composed_needs
from libshim.needs.linked import (
    add_needs_from_binaries,
    expand_folder_patterns,
    glob_patterns,
    search_source_files,
)
from libshim.needs.toolkit_builds import select_toolkit_build


def find_framework_consumers(loader: Loader) -> list[Consumer]:
    installed = (
        (stack, _find_installation(stack, loader.target)) for stack in loader.knowledge.frameworks
    )
    consumers = {
        stack.name: _build_framework_consumer(stack, *found, loader)
        for stack, found in installed
        if found
    }
    return list(
        filter(None, (_match_base_framework(c, consumers, loader) for c in consumers.values()))
    )


def _match_base_framework(
    consumer: Consumer, others: Mapping[str, Consumer], loader: Loader
) -> Consumer | None:
    """None if what it extends has no toolkit. It is then a package like any other."""
    files = consumer.stack.files if consumer.stack else {}
    if not (builds := files.get(loader.target.platform.system, Files()).builds):
        return consumer
    host = others.get(builds.extends)
    return (
        select_toolkit_build(consumer, builds, host, loader) if host and host.built_with else None
    )


def _find_installation(framework: Stack, target: Target) -> tuple[Distribution, Path] | None:
    """The copy that an import would get: that of the first folder on the path that has one."""
    if target.platform.system not in framework.files and not framework.cpu_builds:
        return None  # Nothing is known of it on this system.
    for site in target.interpreter.import_path if target.interpreter else ():
        locations = [site / name for name in framework.modules if os.path.isdir(site / name)]
        for pattern in framework.distributions if locations else ():
            for distribution in target.distributions:
                if distribution.site_directory == site and fnmatch.fnmatchcase(
                    distribution.name, pattern
                ):
                    applies = not framework.when or search_source_files(
                        locations[0], framework.when
                    )
                    return (distribution, locations[0]) if applies else None
    return None


def _build_framework_consumer(
    framework: Stack, distribution: Distribution, location: Path, loader: Loader
) -> Consumer:
    target, system = loader.target, loader.target.platform.system
    files = framework.files.get(system, Files())

    def found(patterns: tuple[str, ...]) -> list[Path]:
        return glob_patterns(location, patterns)

    consumer = Consumer(
        name=framework.name,
        location=location,
        modules=framework.modules,
        distribution=distribution,
        stack=framework,
        entries=(
            *(ConsumerBinary(path) for path in found(files.required)),
            *(ConsumerBinary(path, is_module=False) for path in found(files.plugins)),
            *(
                ConsumerBinary(path, False, is_module=path.suffix != ".dll")
                for path in found(files.optional)
            ),
        ),
        minimums={family: parse_version(least) for family, least in framework.minimums.items()},
        declared=_read_declared_versions(distribution, loader.knowledge),
        dll_folders=files.dll_folders,
    )
    for platform, pattern in files.other_gpus.items():
        if found((pattern,)):
            return replace(consumer, notes=(_other_gpu_finding(distribution, platform),))
    if framework.composed:
        release = framework.find_release(parse_version(distribution.version))
        opener = next(iter(found(files.opener)), None)
        consumer = add_composed_needs(consumer, framework.composed, release, opener, loader)
    elif (
        system not in framework.files
        or (files.gpu_code and not found(files.gpu_code))
        or _is_overwritten(distribution, found(files.required), framework, target)
    ):
        consumer = replace(consumer, cpu_only=True)
    elif files.required and not found(files.required):
        consumer = replace(consumer, entries=(), notes=(_missing_binaries_finding(distribution),))
    else:
        consumer = add_needs_from_binaries(consumer, framework, loader)
    if consumer.cpu_only:
        return replace(
            consumer, entries=(), needs=(), wants_gpu=_is_gpu_expected(framework, target)
        )
    return _add_tool_needs(consumer, framework, loader)


def _is_overwritten(
    distribution: Distribution, modules: list[Path], framework: Stack, target: Target
) -> bool:
    """A CPU build that is installed over a GPU build leaves the rest of that one's files behind."""
    is_own = compile_globs(framework.distributions).match
    others = [
        other
        for other in target.distributions
        if is_own(other.name)
        and other.site_directory == distribution.site_directory
        and other != distribution
        if not compile_globs(framework.gpu_signs or ("*",)).match(other.name)
    ]
    return any(
        _is_file_in_record(other, module) and not _is_file_in_record(distribution, module)
        for other in others
        for module in modules
    )


def _is_file_in_record(distribution: Distribution, file: Path) -> bool:
    line = rf"{re.escape(file.name)},[^,]*,{file.stat().st_size}$"
    return file in distribution.files_matching(line)


def _is_gpu_expected(framework: Stack, target: Target) -> bool:
    if framework.gpu_signs is None:
        return True
    names = [package.name for package in target.distributions]
    names += [package.name for package in target.conda_packages]
    return any(map(compile_globs(framework.gpu_signs).match, names))


def _other_gpu_finding(distribution: Distribution, platform: str) -> Finding:
    return Finding(
        "not-checked",
        "info",
        f"{distribution.name} {distribution.version} is built for {platform}, so its libraries "
        "were checked, and not its driver or GPU.",
        "`libshim verify` computes on the GPU.",
    )


def _missing_binaries_finding(distribution: Distribution) -> Finding:
    return Finding(
        "broken-file",
        "error",
        f"{distribution.name} {distribution.version} has lost its own binaries, as happens when "
        "a package that shared its folder is uninstalled.",
        f"uninstall `{distribution.name}`, install it again, then run `libshim fix`.",
    )


def _read_declared_versions(distribution: Distribution, knowledge: Knowledge) -> dict[str, str]:
    """The versions of a toolkit's wheels that the package requires, by family."""
    declared: dict[str, str] = {}
    for requirement in distribution.requirements:
        match = re.match(r"([\w.-]+)(?:\[.*?\])?[ (]*([<>=!~][^;)]*)", requirement)
        if match and match[1].replace("-", "_").startswith(knowledge.wheel_prefixes):
            for family in knowledge.families_in_package(match[1]):
                declared.setdefault(family, match[2].replace(" ", ""))
    return declared


def _add_tool_needs(consumer: Consumer, framework: Stack, loader: Loader) -> Consumer:
    knowledge, system = loader.knowledge, loader.target.platform.system
    stack = next(
        (stack for stack in knowledge.stack_with_dependencies(framework) if stack.tools), None
    )
    if not (stack and (tools := stack.tools)):
        return consumer
    version = consumer.toolkit_for(knowledge.families[tools.families[0]])
    if version and version < parse_version(tools.from_toolkit):
        return consumer
    patterns = tools.folders.get(system, ())
    if tools.families[0] in consumer.declared:  # A build that names the wheel also looks in it.
        patterns += tools.wheel_folders
    folders = expand_folder_patterns(consumer.location.parent, patterns, loader.variables)
    needs = list(consumer.needs)
    for family_id in tools.families:
        family = knowledge.families[family_id]
        for name in family.file_patterns(system)[:1]:
            needs.append(Need(name, tools.required, kind=family.need_kind))
    return replace(
        consumer,
        needs=tuple(needs),
        tools=stack,
        tool_folders=(*consumer.tool_folders, *folders),
    )
