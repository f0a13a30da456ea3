"""Keeps what the last fix had for a package that this one fails, or cannot see.

A disk may be unmounted only for now, and another shell or machine may have another manifest or
Python. `resolve/retention.py` keeps the links of the packages that this fix does plan for.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from libshim.formats.receipt import Link, Receipt, Section
from libshim.model.plan import Plan
from libshim.needs.scripts import is_script
from libshim.shims.installed import Shim


def carry_over_previous_links(receipt: Receipt, plan: Plan, shim: Shim) -> Receipt:
    """Each consumer that the plan fails keeps the last fix's links, where it gets no new ones."""
    if not shim.receipt:
        return receipt
    sections = {section.consumer: section for section in receipt.sections}
    carried: set[tuple[str, str]] = set()
    for unseen in find_unplanned_sections(plan, shim):
        sections[unseen.consumer] = replace(
            unseen, groups=tuple(replace(group, is_carried=True) for group in unseen.groups)
        )
        if receipt.installed == shim.receipt.installed:
            carried |= {(link.path, unseen.folder) for link in unseen.links}
    for part in (part for part in plan.consumer_plans if part.has_failed):
        if (old := shim.find_section(part.consumer)) and (new := sections.get(part.consumer)):
            groups = _groups_to_carry(old, new, part.unmet_needs, shim)
            sections[part.consumer] = _merge_sections(old, new, groups)
            if receipt.installed == shim.receipt.installed:  # Else a name may be contested now.
                carried |= {(link.path, old.folder) for link in old.links if link.group in groups}

    def shared(before: dict[str, str], now: dict[str, str]) -> dict[str, str]:
        return dict(sorted((dict(before.items() & carried) | now).items()))

    return replace(
        receipt,
        sections=tuple(sections.values()),
        exported=shared(shim.receipt.exported, receipt.exported),
        on_request=shared(shim.receipt.on_request, receipt.on_request),
    )


def find_unplanned_sections(plan: Plan, shim: Shim) -> list[Section]:
    """Returns the sections whose package is still there, though this plan knows nothing of it."""
    sections = shim.receipt.sections if shim.receipt and shim.place.target.interpreter else ()
    return [
        section
        for section in sections
        if not (plan.find_consumer_plan(section.consumer) or is_script(section.consumer))
        and (section.distribution or section.binaries)
        and shim.is_same_build(section)
    ]


def _groups_to_carry(old: Section, new: Section, unmet: Collection[str], shim: Shim) -> set[str]:
    """Whole groups, so that no family is a mixture."""

    def is_out(link: Link) -> bool:
        path = shim.section_folder(old) / link.path
        is_for_another_build = old.fingerprint != new.fingerprint and Path(link.path).name in unmet
        is_whole = os.path.isfile(path) and path.stat().st_size == link.size
        return is_for_another_build or not (is_whole or path.is_symlink())

    out = {link.group for link in (*new.links, *filter(is_out, (*old.links, *old.data)))}
    return {link.group for link in old.links} - out


def _merge_sections(old: Section, new: Section, groups: set[str]) -> Section:
    carried = [link for link in old.links if link.group in groups]
    links = tuple(sorted((*new.links, *carried), key=lambda link: Path(link.path).name))
    if old.fingerprint != new.fingerprint:  # They wait for a downgrade, and are not loaded.
        return replace(new, links=links)
    marked = tuple(replace(group, is_carried=group.id in groups) for group in old.groups)
    if _link_signatures(links) == _link_signatures(old.links):
        return replace(
            old,
            groups=marked,
            title=new.title,
            distribution=new.distribution,
            binaries=new.binaries,
        )
    data = [link for link in old.data if link.group in groups]
    paths = {link.path for link in (*carried, *data)}
    names = {variable.name for variable in old.variables if paths.intersection(variable.links)}
    return replace(
        new,
        links=links,
        groups=(*new.groups, *(group for group in marked if group.is_carried)),
        forwarders={k: v for k, v in old.forwarders.items() if v in paths} | new.forwarders,
        short_names={k: v for k, v in old.short_names.items() if v.library in paths}
        | new.short_names,
        variables=(*new.variables, *(v for v in old.variables if v.name in names)),
        data=(*new.data, *data),
        texts=(old.texts if data else {}) | new.texts,
        glibc=max(old.glibc, new.glibc),
        defers_to_system=new.defers_to_system and not carried,
    )


def _link_signatures(links: Iterable[Link]) -> set[tuple[object, ...]]:
    return {(link.path, link.source, link.size, link.method) for link in links}
