"""Keeps what the last fix had for a package that this one fails, or cannot see.

A disk may be unmounted only for now, and another shell or machine may have another manifest or
Python. `resolve/retention.py` keeps the links of the packages that this fix does plan for.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from libshim.formats.receipt import Link, Receipt, Section
from libshim.model.plan import Plan
from libshim.needs.scripts import is_script
from libshim.shims.files import is_file_of_size
from libshim.shims.installed import Shim


def carry_over_previous_links(receipt: Receipt, plan: Plan, shim: Shim) -> Receipt:
    """Return a receipt with the last fix's links added, for consumers that get no new ones.

    Those are the consumers that the plan knows nothing of, and the ones that it fails.
    """
    previous = shim.receipt
    if not previous:
        return receipt
    sections = {section.consumer: section for section in receipt.sections}
    carried: set[tuple[str, str]] = set()  # Each link's path, and its section's folder.

    for section in find_unplanned_sections(plan, shim):
        groups = tuple(replace(group, is_carried=True) for group in section.groups)
        sections[section.consumer] = replace(section, groups=groups)
        carried |= {(link.path, section.folder) for link in section.links}

    for consumer_plan in plan.consumer_plans:
        if not consumer_plan.has_failed:
            continue
        old = shim.find_section(consumer_plan.consumer)
        new = sections.get(consumer_plan.consumer)
        if old and new:
            group_ids = _groups_to_carry(old, new, consumer_plan.unmet_needs, shim)
            sections[consumer_plan.consumer] = _merge_sections(old, new, group_ids)
            carried |= {(link.path, old.folder) for link in _in_groups(old.links, group_ids)}

    # Once the packages have changed, another may contest a name that the last fix shared.
    still_shared = carried if receipt.installed == previous.installed else set()
    return replace(
        receipt,
        sections=tuple(sections.values()),
        exported=_merge_shared_names(previous.exported, receipt.exported, still_shared),
        on_request=_merge_shared_names(previous.on_request, receipt.on_request, still_shared),
    )


def find_unplanned_sections(plan: Plan, shim: Shim) -> list[Section]:
    """Return the sections whose package is still there, though this plan knows nothing of it."""
    if not shim.place.target.interpreter:
        return []
    unplanned = []
    for section in shim.sections:
        if plan.find_consumer_plan(section.consumer) or is_script(section.consumer):
            continue
        can_tell_build = section.distribution or section.binaries
        if can_tell_build and shim.is_same_build(section):
            unplanned.append(section)
    return unplanned


def _merge_shared_names(
    old: Mapping[str, str], new: Mapping[str, str], still_shared: set[tuple[str, str]]
) -> dict[str, str]:
    """Return the new shared names and those old ones that are still shared, in order of name."""
    folders = {name: folder for name, folder in old.items() if (name, folder) in still_shared}
    folders.update(new)
    return dict(sorted(folders.items()))


def _groups_to_carry(old: Section, new: Section, unmet: Collection[str], shim: Shim) -> set[str]:
    """Return the IDs of the old groups that the new section lacks, and that are still usable.

    Only whole groups are carried, so that no family is a mixture.
    """
    is_another_build = old.fingerprint != new.fingerprint
    dropped = {link.group for link in new.links}
    for link in (*old.links, *old.data):
        path = shim.section_folder(old) / link.path
        is_for_another_build = is_another_build and Path(link.path).name in unmet
        is_intact = is_file_of_size(path, link.size) or path.is_symlink()
        if is_for_another_build or not is_intact:
            dropped.add(link.group)
    return {link.group for link in old.links} - dropped


def _merge_sections(old: Section, new: Section, group_ids: set[str]) -> Section:
    """Return the new section, with these groups of the old one added."""
    carried_links = _in_groups(old.links, group_ids)
    links = tuple(sorted((*new.links, *carried_links), key=lambda link: Path(link.path).name))
    if old.fingerprint != new.fingerprint:
        # The old links are for another build. They wait for a downgrade, and are not loaded.
        return replace(new, links=links)

    old_groups = tuple(replace(group, is_carried=group.id in group_ids) for group in old.groups)
    if _link_signatures(links) == _link_signatures(old.links):
        return replace(
            old,
            groups=old_groups,
            title=new.title,
            distribution=new.distribution,
            binaries=new.binaries,
            helpers=new.helpers,
            forward_driver=new.forward_driver,
        )
    carried_groups = [group for group in old_groups if group.is_carried]
    merged = replace(new, links=links, groups=(*new.groups, *carried_groups))
    return _add_what_goes_with_groups(merged, old, group_ids)


def _add_what_goes_with_groups(new: Section, old: Section, group_ids: set[str]) -> Section:
    """Return the new section with the other names, variables and data of some old groups."""
    links = _in_groups(old.links, group_ids)
    data = _in_groups(old.data, group_ids)
    paths = {link.path for link in (*links, *data)}

    forwarders = {name: library for name, library in old.forwarders.items() if library in paths}
    short_names = {name: short for name, short in old.short_names.items() if short.library in paths}
    names = {variable.name for variable in old.variables if paths.intersection(variable.links)}
    variables = [variable for variable in old.variables if variable.name in names]
    texts = old.texts if data or variables else {}
    return replace(
        new,
        forwarders=forwarders | new.forwarders,
        short_names=short_names | new.short_names,
        variables=(*new.variables, *variables),
        data=(*new.data, *(link for link in data if not _overlaps(link, new.data))),
        has_overlay=new.has_overlay or (old.has_overlay and bool(data)),
        overlay_serves_python=new.overlay_serves_python or old.overlay_serves_python,
        texts=texts | new.texts,
        glibc=max(old.glibc, new.glibc),
        defers_to_system=new.defers_to_system and not links,
    )


def _overlaps(link: Link, others: Iterable[Link]) -> bool:
    """Say whether another link has a link's path, or one above or below it."""
    path = Path(link.path)
    return any(path.is_relative_to(each.path) or path in Path(each.path).parents for each in others)


def _in_groups(links: Iterable[Link], group_ids: set[str]) -> list[Link]:
    return [link for link in links if link.group in group_ids]


def _link_signatures(links: Iterable[Link]) -> set[tuple[object, ...]]:
    """Return what these links put on the disk, without where their files were first found."""
    return {(link.path, link.source, link.size, link.method) for link in links}
