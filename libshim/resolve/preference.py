"""Which of the candidates from one kind of place to try first. A smaller key is better."""

from libshim.model.need import Need
from libshim.model.plan import Candidate
from libshim.model.versions import Version, format_version, parse_version
from libshim.resolve.rules import CandidateRules


def local_sort_key(candidate: Candidate, rules: CandidateRules) -> tuple[bool, bool]:
    """Of a file from what the build was made with."""
    consumer, its = rules.consumer, candidate.toolkit
    declared = consumer.declared.get(candidate.family, "")
    pinned = parse_version(declared)[:3] if declared.startswith("==") else None
    built_with = consumer.toolkit_for(rules.knowledge.family_of(candidate.name))
    return candidate.version[:3] != pinned, len(its) > 1 and its != built_with[:2]


def download_sort_key(
    candidate: Candidate, need: Need, rules: CandidateRules, in_use: Version
) -> tuple[object, ...]:
    """Of a download. `in_use` is the release of its toolkit to come nearest to."""
    family, package = rules.knowledge.family_of(need.name), candidate.package
    is_declared, is_conda = (
        _is_in_declared_range(candidate, need, rules),
        package and package.kind == "conda",
    )
    release, aim = _actual_and_wanted_release(candidate, need, rules, in_use)
    if is_declared:  # The lowest of a range is what the build was tested with.
        nearness: tuple[object, ...] = candidate.version
    elif aim:
        nearness = (0, release) if release >= aim else (1, _descending_key(release))
    else:  # Within one soname, only the newest is sure to have every symbol.
        newest = rules.limits.toolkits.get(family.stack)
        nearness = (2, bool(newest and candidate.toolkit > newest), _descending_key(release))
    return (
        need.kind == "data" and bool(is_conda),  # One small file is not worth a whole toolkit.
        sum(not _has_code_for_gpu(gpu, candidate, rules) for gpu in rules.limits.capabilities),
        not is_declared,
        bool(in_use) and candidate.toolkit[:1] != in_use[:1],
        nearness,
        bool(is_conda),
        _descending_key(parse_version(package.version) if package else ()),
        candidate.origin == "a download",  # As opposed to a folder of wheels.
    )


def is_ideal_download(candidate: Candidate, need: Need, rules: CandidateRules) -> bool:
    """Whether a download is what the build asks for, so that no other index could do better."""
    if _declared_specifier(need, rules):
        return _is_in_declared_range(candidate, need, rules)
    release, aim = _actual_and_wanted_release(candidate, need, rules, need.toolkit)
    return not aim or release == aim or need.kind == "data"


def _actual_and_wanted_release(
    candidate: Candidate, need: Need, rules: CandidateRules, toolkit: Version
) -> tuple[Version, Version]:
    """The aim is `()` where the build names none."""
    family = rules.knowledge.family_of(need.name)
    release, aim = candidate.toolkit, toolkit
    if family.separate or not family.stack:
        release, aim = candidate.version[:2], need.minimum
    return release, aim[:2] if len(aim) > 1 else ()


def _declared_specifier(need: Need, rules: CandidateRules) -> str:
    """It does not hold for a need of a library from a later toolkit than the build's."""
    family = rules.knowledge.family_of(need.name)
    is_own = need.toolkit == rules.consumer.toolkit_for(family)
    return rules.consumer.declared.get(family.id, "") if is_own else ""


def _is_in_declared_range(candidate: Candidate, need: Need, rules: CandidateRules) -> bool:
    if not (candidate.version and (declared := _declared_specifier(need, rules))):
        return False
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return format_version(candidate.version) in SpecifierSet(declared)
    except InvalidSpecifier:  # It comes from some package's metadata, and is only a preference.
        return False


def _has_code_for_gpu(gpu: Version, candidate: Candidate, rules: CandidateRules) -> bool:
    family = rules.knowledge.family_of(candidate.name)
    generation = rules.knowledge.toolkit_of(family).find_generation(candidate.toolkit)
    is_too_new = (
        generation and not family.separate and gpu > parse_version(generation.capability[1])
    )
    is_outdated = is_too_new or rules.find_later_release_for_gpu(gpu, candidate)
    return gpu >= rules.minimum_compute_capability(candidate) and not is_outdated


def _descending_key(version: Version) -> Version:
    return (*(-number for number in version), 1)
