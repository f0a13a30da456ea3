"""Keeps a fix for one package from changing what another loads."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.host.folders import is_same_file, real_path
from libshim.knowledge import Knowledge
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.loader.trace import trace_consumer
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, ConsumerPlan, Plan
from libshim.model.target import CONDA_PROGRAMS

_Claim = tuple[str, Path]  # A name, and the file that a package or the system has under it.


def find_links_for_activation(
    plan: Plan, consumers: Sequence[Consumer], loader: Loader
) -> dict[str, str]:
    """Return the links that conda's activation puts on the path, and the consumer of each."""
    for_programs = _find_links_for_conda_programs(plan, consumers, loader)
    return for_programs | _find_uncontested_toolkit_links(plan, consumers, loader)


def _find_links_for_conda_programs(
    plan: Plan, consumers: Sequence[Consumer], loader: Loader
) -> dict[str, str]:
    """Return the general libraries that conda's programs find nowhere else, and their consumer.

    The system has none of those names, so no other program in the shell gets another file for one.
    """
    consumer = next((each for each in consumers if each.name == CONDA_PROGRAMS), None)
    if not consumer:
        return {}
    links = plan.links_of(consumer.name)
    uncontested = find_exportable_general_links(plan, loader, earlier=())
    files = {name: link.file for name, link in links.items() if name in uncontested}
    folder = loader.target.path / "exported"  # Only on paper.
    answers = trace_consumer(consumer, loader.after_login().with_folder_first(folder, files))
    used = [answer.place.path for answer in answers.values() if answer.place]
    return {path.name: consumer.name for path in used if path.parent == folder}


def _find_uncontested_toolkit_links(
    plan: Plan, consumers: Sequence[Consumer], loader: Loader
) -> dict[str, str]:
    """Return the toolkits' libraries that a shell may have on its path, and the consumer of each.

    A family is left out if one of its names means another file to someone, or if it depends on a
    family that is left out.
    """
    knowledge = loader.knowledge
    links = {}
    owners = {}
    for consumer_plan in plan.consumer_plans:
        for name, link in consumer_plan.links.items():
            if knowledge.is_toolkit_library(name):
                links[name] = link
                owners[name] = consumer_plan.consumer
    if not links:
        return {}

    claims = [*_iter_package_claims(plan, links, loader), *_iter_system_claims(links, loader)]
    contested = {links[name].family for name in _find_contested_names(links, claims)}
    for name in _iter_names_changed_by_export(plan, consumers, links, loader):
        contested.add(knowledge.family_of(name).id)
    while dependents := _find_dependent_families(contested, links.values(), knowledge):
        contested |= dependents
    return {name: owner for name, owner in owners.items() if links[name].family not in contested}


def find_exportable_general_links(
    plan: Plan, loader: Loader, earlier: Collection[str]
) -> dict[str, str]:
    """Return the general libraries whose names mean no other file to anyone, and their consumers.

    This system's own copy does not contest an `earlier` one, which another machine may rely on.
    """
    links = {}
    owners = {}
    claims: list[_Claim] = []
    # By name, since the order of planning may differ at the next fix, which is to change nothing.
    for consumer_plan in sorted(plan.consumer_plans, key=lambda each: each.consumer):
        for link in consumer_plan.links.values():
            if loader.knowledge.family_of(link.name).kind == "general":
                links[link.name] = link
                owners[link.name] = consumer_plan.consumer
                claims.append((link.name, link.file))
    if not links:
        return {}

    claims += _iter_package_claims(plan, links, loader)
    claims += _iter_system_claims(links.keys() - earlier, loader)
    contested = _find_contested_names(links, claims)
    return {name: owner for name, owner in owners.items() if name not in contested}


def find_own_copies_to_preload(
    later_plan: ConsumerPlan, consumer: Consumer, earlier_plan: ConsumerPlan, loader: Loader
) -> list[Path]:
    """Return the files that a consumer must open by path if an earlier import took their names.

    Each comes after the files that it links. Opened globally, they are where the symbols of
    `consumer`, whose plan is `later_plan`, will bind.
    """
    own_files = later_plan.loads
    to_preload: dict[str, Path] = {}

    def add_after_dependencies(name: str, dependents: tuple[str, ...]) -> None:
        """Add a file after those that it links. `dependents` lead to it, and so end a cycle."""
        if name not in own_files or name in to_preload or name in dependents:
            return
        with suppress(BadBinary):
            for needed in loader.inspector.read(own_files[name]).needed:
                add_after_dependencies(needed, (*dependents, name))
            to_preload[name] = own_files[name]

    for name, link in earlier_plan.links.items():
        is_contested = name in own_files and not is_same_file(own_files[name], link.file)
        if is_contested and can_keep_own_copy(consumer, name, loader.knowledge):
            add_after_dependencies(name, ())
    return list(to_preload.values())


def can_keep_own_copy(consumer: Consumer, name: str, knowledge: Knowledge) -> bool:
    """Say whether a consumer can use its own copy of a library while another copy is loaded.

    Whoever opens a name gets the first file loaded under it. Whoever links it need not.
    """
    opens_by_name = any(need.name == name for need in consumer.needs)
    return knowledge.family_of(name).can_repeat and not opens_by_name


def _find_contested_names(links: Mapping[str, Candidate], claims: Iterable[_Claim]) -> set[str]:
    """Return the names of the links under which someone expects another file."""
    contested = set()
    for name, file in claims:
        if name in links and not is_same_file(file, links[name].file):
            contested.add(name)
    return contested


def _iter_package_claims(
    plan: Plan, links: Mapping[str, Candidate], loader: Loader
) -> Iterator[_Claim]:
    """Yield each file that a package may expect under the name of one of these links."""
    for consumer_plan in plan.consumer_plans:
        yield from consumer_plan.loads.items()
    # Packages that no manifest describes still list the files that they bring.
    any_name = "|".join(map(re.escape, links))
    pattern = rf"(?:^|/)(?:{any_name}),"
    for distribution in loader.target.distributions:
        for file in distribution.files_matching(pattern):
            if os.path.exists(file):
                yield file.name, real_path(file)


def _iter_system_claims(names: Iterable[str], loader: Loader) -> Iterator[_Claim]:
    """Yield the system's own copy under each name that it has."""
    for name in names:
        if system_copy := loader.after_login().find_system_library(name):
            yield name, system_copy.binary.path


def _iter_names_changed_by_export(
    plan: Plan, consumers: Sequence[Consumer], links: Mapping[str, Candidate], loader: Loader
) -> Iterator[str]:
    """Yield the names whose file would change for a consumer that has no link for them.

    This is the proof: each consumer is traced with the exported folder on the path, and without.
    """
    files = {name: link.file for name, link in links.items()}
    activated_loader = loader.with_folder_first(loader.target.path / "exported", files)
    for consumer in consumers:
        consumer_plan = plan.find_consumer_plan(consumer.name)
        if not consumer_plan:
            continue
        before = trace_consumer(consumer, loader)
        after = trace_consumer(consumer, activated_loader)
        for name, answer in before.items():
            if name in consumer_plan.links or name not in after:
                continue
            if _loses_its_file(answer, after[name]):
                yield name


def _loses_its_file(before: NeedResult, after: NeedResult) -> bool:
    """Say whether a need that loaded a file before loads another after, or none."""
    if not (before.can_load and before.file):
        return False
    return not (after.can_load and after.file and is_same_file(after.file, before.file))


def _find_dependent_families(
    families: set[str], links: Iterable[Candidate], knowledge: Knowledge
) -> set[str]:
    """Return the other families among the links that depend directly on one of `families`."""
    dependents = set()
    for link in links:
        if link.family not in families and _dependency_families(link, knowledge) & families:
            dependents.add(link.family)
    return dependents


def _dependency_families(link: Candidate, knowledge: Knowledge) -> set[str]:
    """Return the families that a file links, or has to open by name."""
    families = {knowledge.family_of(name).id for name in link.needed}
    for use in knowledge.family_of(link.name).uses:
        if use.opened and use.required:
            families.add(use.family)
    return families
