"""What in a target needs looking at: its stacks, and the packages that lack something."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.names import is_name_for_library, library_filename, library_stem
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.needs.dlopen_calls import iter_ffi_sources
from libshim.needs.extensions import check_extension_compatibility
from libshim.needs.frameworks import find_framework_consumers
from libshim.needs.inspection import PackageInspection
from libshim.needs.named import add_named_needs, is_obsolete_need, split_need
from libshim.needs.packages import (
    InstalledDistributions,
    PythonPackage,
    iter_importable_packages,
    read_package,
)
from libshim.needs.programs import build_program_consumer
from libshim.needs.scan_cache import ScanCache


@dataclass(frozen=True)
class ConsumerScan:
    consumers: tuple[Consumer, ...]
    needs: tuple[str, ...]  # Those of `--need`, each as `PACKAGE:NAME` in an environment.
    healthy_packages: tuple[PythonPackage, ...] = ()  # Looked at, and found to lack nothing.
    evident_needs: tuple[
        str, ...
    ] = ()  # Those of `needs` that their package can be seen to ask for.


def scan_consumers(
    loader: Loader,
    host: Host,
    needs: Sequence[str],
    remembered: Options,
    about: str | None = None,
    fixed: Collection[str] = (),
) -> ConsumerScan:
    """Finds a target's consumers.

    A package is one even if it lacks nothing here, if it asks for a library like `about` or is
    among those that have been `fixed`.
    """
    target = loader.target
    asked = [(package, _expand_need_name(word, loader)) for package, word in map(split_need, needs)]
    if not target.interpreter:
        names = [name for _, name in asked]
        return ConsumerScan((add_named_needs(build_program_consumer(loader), names),), tuple(names))

    stacks = {consumer.name: consumer for consumer in find_framework_consumers(loader)}
    installed, memory = InstalledDistributions(target), ScanCache(loader, host)
    inspections = {
        name: PackageInspection(read_package(name, location, target), loader, installed)
        for name, location in iter_importable_packages(target)
        if not any(_is_part_of_stack(stack, name, location) for stack in stacks.values())
    }
    lacking = {
        name: found for name, i in inspections.items() if (found := memory.get_or_inspect(i))
    }
    memory.save()

    @cache
    def asked_for(owner: str) -> set[str]:
        names = {need.name for need in stacks[owner].needs} if owner in stacks else set()
        return names | (
            inspections[owner].find_requested_names() if owner in inspections else set()
        )

    asked = [(p, n) for p, n in asked if not is_obsolete_need(f"{p}:{n}", asked_for(p), remembered)]
    suspects = {name: inspections[name] for name in lacking}
    named: dict[str, list[str]] = {}
    for package, name in asked:
        for owner, meant in _find_need_owners(
            package, name, stacks, inspections, suspects, target.path
        ):
            named.setdefault(owner, []).append(meant)
    consumers = {
        name: add_named_needs(stack, named.get(name, ())) for name, stack in stacks.items()
    }
    for name, inspection in inspections.items():
        always = bool(
            about
            and any(is_name_for_library(about, own) for own in inspection.find_requested_names())
        )
        always |= name in fixed and name not in lacking and name not in named
        consumer, names = lacking.get(name), named.get(name, [])
        if (names or always) and (consumer := inspection.build_consumer(names, always=always)):
            consumer = add_named_needs(
                consumer, [n for n in names if n not in inspection.missing_names]
            )
        if consumer:
            consumer = replace(
                consumer, distribution=installed.find_distribution(consumer.location)
            )
            consumer = check_extension_compatibility(consumer, stacks.values(), loader.inspector)
            consumers |= {} if _is_covered_by_stack(consumer, stacks.values()) else {name: consumer}
    sound = (
        i.package for name, i in inspections.items() if name not in consumers or name in stacks
    )
    saved = {f"{owner}:{n}": n in asked_for(owner) for owner, names in named.items() for n in names}
    evident = tuple(need for need, is_evident in saved.items() if is_evident)
    return ConsumerScan(
        _disambiguate_titles(consumers.values()), tuple(saved), tuple(sound), evident
    )


def _disambiguate_titles(consumers: Collection[Consumer]) -> tuple[Consumer, ...]:
    """One distribution may hold several packages."""
    titles = Counter(consumer.title for consumer in consumers)
    return tuple(
        replace(c, called=f"{c.name} from {c.title}") if titles[c.title] > 1 and not c.stack else c
        for c in consumers
    )


def _expand_need_name(word: str, loader: Loader) -> str:
    is_tool = not loader.knowledge.family_of(word).is_library
    return word if is_tool else library_filename(word, loader.target.platform.system)


def _is_part_of_stack(stack: Consumer, name: str, location: Path) -> bool:
    """A CPU build that nothing shows to be a mistake is a package like any other."""
    has_entry = any(entry.path.is_relative_to(location) for entry in stack.entries)
    return stack.wants_gpu and (name in stack.modules or has_entry)


def _is_covered_by_stack(consumer: Consumer, stacks: Collection[Consumer]) -> bool:
    return any(s.wants_gpu and s.distribution == consumer.distribution for s in stacks)


def _find_need_owners(
    package: str,
    name: str,
    stacks: Mapping[str, Consumer],
    inspections: Mapping[str, PackageInspection],
    suspects: Mapping[str, PackageInspection],
    target: Path,
) -> list[tuple[str, str]]:
    """Who a `--need` is for, and the name that each really asks for: those that lack it, or else
    those whose source mentions it, or else the frameworks, which may open it."""
    lacking = [
        (owner, own)
        for owner, inspection in suspects.items()
        for own in sorted(inspection.missing_names)
        if package in ("", owner)
        and name.lower() in (own.lower(), f"{library_stem(own).lower()}.so")
    ]
    if package:  # It may have been uninstalled since.
        owners = [c.name for c in stacks.values() if package in (c.name, *c.modules)]
        owners = owners or ([package] if package in inspections else [])
        return lacking or [(owner, name) for owner in owners]
    word = library_stem(name).removeprefix("lib").encode()
    is_telling = len(word) > 2 and not lacking
    mentioning = [
        owner
        for owner, inspection in (inspections.items() if is_telling else ())
        if any(word in text for _, text in iter_ffi_sources(inspection.package))
    ]
    frameworks = [stack.name for stack in stacks.values() if stack.wants_gpu]
    if found := lacking or [(owner, name) for owner in (*frameworks, *mentioning)]:
        return found
    raise InputError(
        "bad-usage",
        f"libshim cannot tell which package in `{target}` needs `{name}`",
        hint=f"say which, with `--need PACKAGE:{name}`.",
    )
