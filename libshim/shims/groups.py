"""Sorts a section's libraries into groups. A group is loaded together, or not at all."""

from collections.abc import Iterable, Mapping

from libshim.formats.receipt import Group
from libshim.knowledge import Knowledge
from libshim.model.plan import Candidate


def group_id_of(link: Candidate, knowledge: Knowledge) -> str:
    """Return the ID of a link's group: its family or, for a general-purpose library, its name.

    Two versions of a general-purpose library can live in one process, so each stands alone.
    """
    return link.name if _is_general_purpose(link, knowledge) else link.family


def build_groups(
    links: Mapping[str, Candidate], requested: set[str], knowledge: Knowledge
) -> tuple[Group, ...]:
    """Return the groups of the libraries among `links`, in the order in which they are loaded.

    A group comes after those that it needs, which it then finds among the loaded names.
    `requested` holds the names that the consumer itself asks for.
    """
    needed_names: set[str] = set()
    for link in links.values():
        needed_names.update(link.needed_with_plugins)
    groups = {}
    for group_id, members in _libraries_by_group(links.values(), knowledge).items():
        names = tuple(member.name for member in members)
        is_needed = group_id in links and group_id in needed_names
        needed_groups = _groups_needed_by(members, links, knowledge)
        groups[group_id] = Group(
            id=group_id,
            loader=f"load-{group_id}.so",
            names=names,
            after=tuple(each for each in needed_groups if each != group_id),
            can_repeat=knowledge.family_of(names[0]).can_repeat,
            is_needed=is_needed,
            is_dependency=requested.isdisjoint(names),
        )
    return _sort_dependencies_first(groups)


def _libraries_by_group(
    links: Iterable[Candidate], knowledge: Knowledge
) -> dict[str, list[Candidate]]:
    """Return the libraries by group: general-purpose ones first, then in the manifests' order."""
    positions = {family: position for position, family in enumerate(knowledge.families)}

    def sort_key(link: Candidate) -> tuple[bool, int, str]:
        return not _is_general_purpose(link, knowledge), positions.get(link.family, 0), link.name

    members: dict[str, list[Candidate]] = {}
    for link in sorted(links, key=sort_key):
        if link.kind == "library":
            members.setdefault(group_id_of(link, knowledge), []).append(link)
    return members


def _groups_needed_by(
    members: Iterable[Candidate], links: Mapping[str, Candidate], knowledge: Knowledge
) -> list[str]:
    """Return the IDs of the groups that hold a library which one of `members` links.

    They are in the order of linking. That decides which wins if two define one symbol, as LLVM's
    libunwind and libgcc do.
    """
    needed = []
    for member in members:
        for name in member.needed_with_plugins:
            if name in links:
                needed.append(group_id_of(links[name], knowledge))
    return list(dict.fromkeys(needed))


def _sort_dependencies_first(groups: Mapping[str, Group]) -> tuple[Group, ...]:
    """Return the groups so that each follows those that it needs, as far as cycles allow."""
    ordered: list[Group] = []
    visited: set[str] = set()

    def visit(group_id: str) -> None:
        """Add a group to the order, after all that it needs."""
        if group_id in visited:
            return
        visited.add(group_id)
        for dependency in groups[group_id].after:
            visit(dependency)
        ordered.append(groups[group_id])

    for group_id in groups:
        visit(group_id)
    return tuple(ordered)


def _is_general_purpose(link: Candidate, knowledge: Knowledge) -> bool:
    return knowledge.family_of(link.name).kind == "general"
