"""The needs that a chosen file brings with it."""

from pathlib import Path

from msgspec.structs import replace

from libshim.model.names import library_major_version
from libshim.model.need import Need, SearchScope
from libshim.model.plan import Candidate
from libshim.model.versions import Version, format_version
from libshim.providers.data_files import DATA_FOLDER, data_need_name
from libshim.resolve.rules import CandidateRules


def list_parts_beside_tool(candidate: Candidate, need: Need, rules: CandidateRules) -> list[Need]:
    """Return an optional need for each part that lies beside a program or a data file."""
    if rules.knowledge.family_of(candidate.name).is_part(candidate.name):
        return []
    needs = []
    for name in candidate.parts:
        needs.append(Need(name, required=False, kind=need.kind, scope=SearchScope.ALREADY_SEARCHED))
    return needs


def list_library_dependencies(
    library: Candidate, scope: SearchScope, rules: CandidateRules
) -> list[Need]:
    """Return what a library links, its sub-libraries, and what it opens by name."""
    knowledge = rules.knowledge
    family = knowledge.family_of(library.name)
    needs = list_linked_needs(library, scope, rules)
    if not library.is_packed:
        for name in family.required_sublibraries(library.alias_of or library.name):
            needs.append(Need(name, scope=scope))
    if not family.is_part(library.name):
        for name in _find_extra_sublibraries(library):
            needs.append(Need(name, required=False, scope=SearchScope.ALREADY_SEARCHED))
        needs += _list_known_dependencies(library, scope, rules)
    return needs


def find_refused_data(library: Candidate, rules: CandidateRules) -> Candidate | None:
    """Return the first of a library's data files, or of their packages, that a pin refuses."""
    if not rules.pins:
        return None
    data = rules.provenance.read_data(library)
    offers = []
    for path, file in data.files.items():
        if data_need_name(path) in rules.pins:
            offers.append(_offer_data(path, file))
    for package in data.packages:
        offer = _offer_data(package.name, Path(str(package.filename)))
        offers.append(replace(offer, form="download", package=package))
    for offer in offers:
        if objection := rules.check_pin(offer):
            return replace(offer, objection=objection)
    return None


def _offer_data(name: str, file: Path) -> Candidate:
    name = data_need_name(name)
    return Candidate(name=name, family=DATA_FOLDER, kind="data", path=file, file=file)


def list_linked_needs(library: Candidate, scope: SearchScope, rules: CandidateRules) -> list[Need]:
    """Return a need for each name that a library links, except built-in ones and the driver's.

    What a package is only expected to link does not hold it back. Its files will tell.
    """
    search = rules.loader.search
    required = not library.is_packed
    linked_by = () if library.is_packed else (library.file,)
    needs = []
    for name in library.needed_with_plugins:
        if search.is_built_in(name) or rules.knowledge.family_of(name).kind == "driver":
            continue
        need = Need(name, required, origin="linked", linked_by=linked_by, scope=scope)
        if name in library.plugin_needs:  # What its package depends on has come with it.
            need = Need(name, False, origin="linked", scope=SearchScope.ALREADY_SEARCHED)
        needs.append(need)
    return needs


def _list_known_dependencies(
    library: Candidate, scope: SearchScope, rules: CandidateRules
) -> list[Need]:
    """Return what a library opens by name and, while it is packed, what it is known to link."""
    knowledge = rules.knowledge
    system = rules.loader.target.platform.system
    family = knowledge.family_of(library.name)
    toolkit = rules.consumer.toolkit_for(family)
    if len(toolkit) == 1:
        toolkit += (999,)  # As with a download: the newest minor.
    needs = []
    for use in family.dependencies_for_toolkit(toolkit):
        if not (use.opened or library.is_packed):
            continue
        for name in knowledge.library_names(use.family, toolkit, system):
            kind = knowledge.families[use.family].need_kind
            needs.append(Need(name, use.required, kind=kind, scope=scope))
    return needs


def _find_extra_sublibraries(main: Candidate) -> list[str]:
    """Return the sub-libraries beside a library that a later release added, or whose names vary.

    Each is asked for by its shortest name: `.so.9`, `.so.11.8`, or TensorRT's `.so.10.9.0`.
    """
    major = library_major_version(main.alias_of or main.name)
    parts = [name for name in main.parts if _has_same_major(library_major_version(name), major)]
    prefixes = tuple(f"{name}." for name in parts)
    return [name for name in parts if not name.startswith(prefixes)]


def _has_same_major(one: Version, other: Version) -> bool:
    """Say whether two versions from file names begin with the same two characters.

    Windows names join the minor to the major: `nvrtc64_112_0`, `nvrtc-builtins64_118`.
    """
    return format_version(one)[:2] == format_version(other)[:2]
