"""What in a target needs looking at: its stacks, and the packages that lack something."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from libshim.host import Host
from libshim.loader.systems import Loader
from libshim.model.errors import InputError
from libshim.model.names import is_meant_by, library_named, stem_of
from libshim.model.need import Consumer
from libshim.model.options import Options
from libshim.needs.extensions import as_extension
from libshim.needs.frameworks import framework_consumers
from libshim.needs.inspection import Inspection
from libshim.needs.memory import Memory
from libshim.needs.named import also_needing, has_lapsed, split_need
from libshim.needs.openings import foreign_sources
from libshim.needs.packages import Installed, PythonPackage, packages_in, read_package
from libshim.needs.programs import program_consumer


@dataclass(frozen=True)
class Census:
    consumers: tuple[Consumer, ...]
    needs: tuple[str, ...]  # Those of `--need`, each as `PACKAGE:NAME` in an environment.
    sound: tuple[PythonPackage, ...] = ()  # Looked at, and found to lack nothing.
    evident: tuple[str, ...] = ()  # Those of `needs` that their package can be seen to ask for.


def take_census(
    loader: Loader,
    host: Host,
    needs: Sequence[str],
    remembered: Options,
    about: str | None = None,
    fixed: Collection[str] = (),
) -> Census:
    """Finds a target's consumers.

    A package is one even if it lacks nothing here, if it asks for a library like `about` or is
    among those that have been `fixed`.
    """
    target = loader.target
    asked = [(package, _file_name(word, loader)) for package, word in map(split_need, needs)]
    if not target.interpreter:
        names = [name for _, name in asked]
        return Census((also_needing(program_consumer(loader), names),), tuple(names))

    stacks = {consumer.name: consumer for consumer in framework_consumers(loader)}
    installed, memory = Installed(target), Memory(loader, host)
    inspections = {
        name: Inspection(read_package(name, location, target), loader, installed)
        for name, location in packages_in(target)
        if not any(_is_part_of(stack, name, location) for stack in stacks.values())
    }
    lacking = {name: found for name, i in inspections.items() if (found := memory.consumer(i))}
    memory.save()

    @cache
    def asked_for(owner: str) -> set[str]:
        names = {need.name for need in stacks[owner].needs} if owner in stacks else set()
        return names | (inspections[owner].asks_for() if owner in inspections else set())

    asked = [(p, n) for p, n in asked if not has_lapsed(f"{p}:{n}", asked_for(p), remembered)]
    suspects = {name: inspections[name] for name in lacking}
    named: dict[str, list[str]] = {}
    for package, name in asked:
        for owner, meant in _owners(package, name, stacks, inspections, suspects, target.path):
            named.setdefault(owner, []).append(meant)
    consumers = {name: also_needing(stack, named.get(name, ())) for name, stack in stacks.items()}
    for name, inspection in inspections.items():
        always = bool(about and any(is_meant_by(about, own) for own in inspection.asks_for()))
        always |= name in fixed and name not in lacking and name not in named
        consumer, names = lacking.get(name), named.get(name, [])
        if (names or always) and (consumer := inspection.consumer(names, always=always)):
            consumer = also_needing(consumer, [n for n in names if n not in inspection.lacks])
        if consumer:
            consumer = replace(consumer, distribution=installed.distribution_of(consumer.location))
            consumer = as_extension(consumer, stacks.values(), loader.inspector)
            consumers |= {} if _is_told_by_a_stack(consumer, stacks.values()) else {name: consumer}
    sound = (
        i.package for name, i in inspections.items() if name not in consumers or name in stacks
    )
    saved = {f"{owner}:{n}": n in asked_for(owner) for owner, names in named.items() for n in names}
    evident = tuple(need for need, is_evident in saved.items() if is_evident)
    return Census(_told_apart(consumers.values()), tuple(saved), tuple(sound), evident)


def _told_apart(consumers: Collection[Consumer]) -> tuple[Consumer, ...]:
    """One distribution may hold several packages."""
    titles = Counter(consumer.title for consumer in consumers)
    return tuple(
        replace(c, called=f"{c.name} from {c.title}") if titles[c.title] > 1 and not c.stack else c
        for c in consumers
    )


def _file_name(word: str, loader: Loader) -> str:
    is_tool = not loader.knowledge.family_of(word).is_library
    return word if is_tool else library_named(word, loader.target.platform.system)


def _is_part_of(stack: Consumer, name: str, location: Path) -> bool:
    """A CPU build that nothing shows to be a mistake is a package like any other."""
    has_entry = any(entry.path.is_relative_to(location) for entry in stack.entries)
    return stack.wants_gpu and (name in stack.modules or has_entry)


def _is_told_by_a_stack(consumer: Consumer, stacks: Collection[Consumer]) -> bool:
    return any(s.wants_gpu and s.distribution == consumer.distribution for s in stacks)


def _owners(
    package: str,
    name: str,
    stacks: Mapping[str, Consumer],
    inspections: Mapping[str, Inspection],
    suspects: Mapping[str, Inspection],
    target: Path,
) -> list[tuple[str, str]]:
    """Who a `--need` is for, and the name that each really asks for: those that lack it, or else
    those whose source mentions it, or else the frameworks, which may open it."""
    lacking = [
        (owner, own)
        for owner, inspection in suspects.items()
        for own in sorted(inspection.lacks)
        if package in ("", owner) and name.lower() in (own.lower(), f"{stem_of(own).lower()}.so")
    ]
    if package:  # It may have been uninstalled since.
        owners = [c.name for c in stacks.values() if package in (c.name, *c.modules)]
        owners = owners or ([package] if package in inspections else [])
        return lacking or [(owner, name) for owner in owners]
    word = stem_of(name).removeprefix("lib").encode()
    is_telling = len(word) > 2 and not lacking
    mentioning = [
        owner
        for owner, inspection in (inspections.items() if is_telling else ())
        if any(word in text for _, text in foreign_sources(inspection.package))
    ]
    frameworks = [stack.name for stack in stacks.values() if stack.wants_gpu]
    if found := lacking or [(owner, name) for owner in (*frameworks, *mentioning)]:
        return found
    raise InputError(
        "bad-usage",
        f"libshim cannot tell which package in `{target}` needs `{name}`",
        hint=f"say which, with `--need PACKAGE:{name}`.",
    )
