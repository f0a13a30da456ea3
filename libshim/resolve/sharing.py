"""Keeps a fix for one package from changing what another loads."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.host.folders import real, same_file
from libshim.knowledge import Knowledge
from libshim.loader.systems import Loader
from libshim.loader.trace import trace
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, Part, Plan


def safe_to_export(plan: Plan, consumers: Sequence[Consumer], loader: Loader) -> dict[str, str]:
    """The toolkits' libraries that a shell may have on its path, and the consumer of each."""
    knowledge = loader.knowledge
    owners = {n: part for part in plan.parts for n in part.links if knowledge.in_a_toolkit(n)}
    links = {name: part.links[name] for name, part in owners.items()}
    if not links:
        return {}
    contested = {
        links[name].family
        for name, file in (*_claims(plan, links, loader), *_system_claims(links, loader))
        if name in links and not same_file(file, links[name].file)
    }
    contested |= {knowledge.family_of(n).id for n in _disturbed(plan, consumers, links, loader)}
    while more := {
        link.family
        for link in links.values()
        if link.family not in contested and _families_behind(link, knowledge) & contested
    }:
        contested |= more
    return {n: part.consumer for n, part in owners.items() if links[n].family not in contested}


def safe_on_request(plan: Plan, loader: Loader, earlier: Collection[str]) -> dict[str, str]:
    """The other libraries whose names mean no other file to anyone, and the consumer of each.

    This system's own copy does not contest an `earlier` one, which another machine may rely on.
    """
    general = [
        (part.consumer, link)
        for part in plan.parts
        for link in part.links.values()
        if loader.knowledge.family_of(link.name).kind == "general"
    ]
    links = {link.name: link for _, link in general}
    claims = [(link.name, link.file) for _, link in general]
    if links:
        claims += _claims(plan, links, loader)
        claims += _system_claims(links.keys() - earlier, loader)
    contested = {n for n, file in claims if n in links and not same_file(file, links[n].file)}
    return {link.name: consumer for consumer, link in general if link.name not in contested}


def own_copies(guest: Part, consumer: Consumer, host: Part, loader: Loader) -> list[Path]:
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
        is_contested = name in guest.loads and not same_file(guest.loads[name], link.file)
        if is_contested and can_keep_own(consumer, name, loader.knowledge):
            visit(name, ())
    return list(files.values())


def can_keep_own(consumer: Consumer, name: str, knowledge: Knowledge) -> bool:
    """Whoever opens a name gets the first file loaded under it. Whoever links it need not."""
    return knowledge.family_of(name).can_repeat and all(n.name != name for n in consumer.needs)


def _claims(
    plan: Plan, candidates: Mapping[str, Candidate], loader: Loader
) -> Iterator[tuple[str, Path]]:
    """Each file that a package may expect under one of these names."""
    for part in plan.parts:
        yield from part.loads.items()
    # Packages that no manifest describes still list the files that they bring.
    pattern = rf"(?:^|/)(?:{'|'.join(map(re.escape, candidates))}),"
    for distribution in loader.target.distributions:
        for file in distribution.files_matching(pattern):
            if os.path.exists(file):
                yield file.name, real(file)


def _system_claims(names: Iterable[str], loader: Loader) -> Iterator[tuple[str, Path]]:
    for name in names:
        if system := loader.after_login().system_file(name):
            yield name, system.binary.path


def _disturbed(
    plan: Plan, consumers: Sequence[Consumer], candidates: Mapping[str, Candidate], loader: Loader
) -> Iterator[str]:
    """The proof: traced with the exported folder on the path, no other package changes a file."""
    files = {name: candidate.file for name, candidate in candidates.items()}
    activated = loader.with_first(loader.target.path / "exported", files)
    for consumer in consumers:
        if not (part := plan.part(consumer.name)):
            continue
        before, after = trace(consumer, loader), trace(consumer, activated)
        for name, answer in before.items():
            if name not in part.links and name in after and answer.loads and answer.file:
                file = after[name].file
                if not (after[name].loads and file and same_file(file, answer.file)):
                    yield name


def _families_behind(link: Candidate, knowledge: Knowledge) -> set[str]:
    opened = (use for use in knowledge.family_of(link.name).uses if use.opened and use.required)
    return {knowledge.family_of(name).id for name in link.needed} | {use.family for use in opened}
