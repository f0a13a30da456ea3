"""Keeps a fix for one package from changing what another loads."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.host.folders import is_same_file, real_path
from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.loader.trace import trace_consumer
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, ConsumerPlan, Plan


def find_exportable_toolkit_links(
    plan: Plan, consumers: Sequence[Consumer], loader: Loader
) -> dict[str, str]:
    """The toolkits' libraries that a shell may have on its path, and the consumer of each."""
    knowledge = loader.knowledge
    owners = {
        n: part
        for part in plan.consumer_plans
        for n in part.links
        if knowledge.is_toolkit_library(n)
    }
    links = {name: part.links[name] for name, part in owners.items()}
    if not links:
        return {}
    contested = {
        links[name].family
        for name, file in (
            *_iter_package_claims(plan, links, loader),
            *_iter_system_claims(links, loader),
        )
        if name in links and not is_same_file(file, links[name].file)
    }
    contested |= {
        knowledge.family_of(n).id
        for n in _find_names_changed_by_export(plan, consumers, links, loader)
    }
    while more := {
        link.family
        for link in links.values()
        if link.family not in contested and _dependency_families(link, knowledge) & contested
    }:
        contested |= more
    return {n: part.consumer for n, part in owners.items() if links[n].family not in contested}


def find_exportable_general_links(
    plan: Plan, loader: Loader, earlier: Collection[str]
) -> dict[str, str]:
    """The other libraries whose names mean no other file to anyone, and the consumer of each.

    This system's own copy does not contest an `earlier` one, which another machine may rely on.
    """
    general = [
        (part.consumer, link)
        for part in plan.consumer_plans
        for link in part.links.values()
        if loader.knowledge.family_of(link.name).kind == "general"
    ]
    links = {link.name: link for _, link in general}
    claims = [(link.name, link.file) for _, link in general]
    if links:
        claims += _iter_package_claims(plan, links, loader)
        claims += _iter_system_claims(links.keys() - earlier, loader)
    contested = {n for n, file in claims if n in links and not is_same_file(file, links[n].file)}
    return {link.name: consumer for consumer, link in general if link.name not in contested}


def find_own_copies_to_preload(
    guest: ConsumerPlan, consumer: Consumer, host: ConsumerPlan, loader: Loader
) -> list[Path]:
    """The files that `guest` must open by path if `host`'s links have taken their names, each after
    those that it links. Opened globally, they are where its symbols bind."""
    files: dict[str, Path] = {}

    def visit(name: str, above: tuple[str, ...]) -> None:
        if name in guest.loads and name not in (*files, *above):
            with suppress(BadBinary):
                for needed in loader.inspector.read(guest.loads[name]).needed:
                    visit(needed, (*above, name))
                files[name] = guest.loads[name]

    for name, link in host.links.items():
        is_contested = name in guest.loads and not is_same_file(guest.loads[name], link.file)
        if is_contested and can_keep_own_copy(consumer, name, loader.knowledge):
            visit(name, ())
    return list(files.values())


def can_keep_own_copy(consumer: Consumer, name: str, knowledge: Knowledge) -> bool:
    """Whoever opens a name gets the first file loaded under it. Whoever links it need not."""
    return knowledge.family_of(name).can_repeat and all(n.name != name for n in consumer.needs)


def _iter_package_claims(
    plan: Plan, candidates: Mapping[str, Candidate], loader: Loader
) -> Iterator[tuple[str, Path]]:
    """Each file that a package may expect under one of these names."""
    for part in plan.consumer_plans:
        yield from part.loads.items()
    # Packages that no manifest describes still list the files that they bring.
    pattern = rf"(?:^|/)(?:{'|'.join(map(re.escape, candidates))}),"
    for distribution in loader.target.distributions:
        for file in distribution.files_matching(pattern):
            if os.path.exists(file):
                yield file.name, real_path(file)


def _iter_system_claims(names: Iterable[str], loader: Loader) -> Iterator[tuple[str, Path]]:
    for name in names:
        if system := loader.after_login().find_system_library(name):
            yield name, system.binary.path


def _find_names_changed_by_export(
    plan: Plan, consumers: Sequence[Consumer], candidates: Mapping[str, Candidate], loader: Loader
) -> Iterator[str]:
    """The proof: traced with the exported folder on the path, no other package changes a file."""
    files = {name: candidate.file for name, candidate in candidates.items()}
    activated = loader.with_folder_first(loader.target.path / "exported", files)
    for consumer in consumers:
        if not (part := plan.find_consumer_plan(consumer.name)):
            continue
        before, after = trace_consumer(consumer, loader), trace_consumer(consumer, activated)
        for name, answer in before.items():
            if name not in part.links and name in after and answer.can_load and answer.file:
                file = after[name].file
                if not (after[name].can_load and file and is_same_file(file, answer.file)):
                    yield name


def _dependency_families(link: Candidate, knowledge: Knowledge) -> set[str]:
    opened = (use for use in knowledge.family_of(link.name).uses if use.opened and use.required)
    return {knowledge.family_of(name).id for name in link.needed} | {use.family for use in opened}
