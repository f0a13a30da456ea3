"""Which of the candidates from one kind of place to try first. A smaller key is better."""

from libshim.model.need import Need
from libshim.model.plan import Candidate
from libshim.model.versions import Version, format_version, parse_version
from libshim.resolve.rules import CandidateRules


def local_sort_key(candidate: Candidate, rules: CandidateRules) -> tuple[bool, bool]:
    """Return a key that puts first the version that the build pins, then its toolkit's release."""
    consumer = rules.consumer
    declared = consumer.declared.get(candidate.family, "")
    is_pinned_version = (
        declared.startswith("==") and candidate.version[:3] == parse_version(declared)[:3]
    )
    built_with = consumer.toolkit_for(rules.knowledge.family_of(candidate.name))
    is_from_other_toolkit = len(candidate.toolkit) > 1 and candidate.toolkit != built_with[:2]
    return not is_pinned_version, is_from_other_toolkit


def may_be_plugin(candidate: Candidate) -> bool:
    """Say whether a distribution's file may be another program's plugin of the same name.

    OGDI has a `libgdal.so`. GDAL's own has a version in its soname, as public libraries do.
    """
    return candidate.is_distro_package and ".so." not in (candidate.soname or "")


def download_sort_key(
    candidate: Candidate, need: Need, rules: CandidateRules, toolkit_in_use: Version
) -> tuple[object, ...]:
    """Return a key that puts the safest download first.

    `toolkit_in_use` is the release of the download's toolkit to come nearest to.
    """
    package = candidate.package
    is_conda = bool(package and package.kind == "conda")
    package_version = parse_version(package.version) if package else ()
    gpus = rules.limits.capabilities
    unsupported_gpus = sum(not _has_code_for_gpu(gpu, candidate, rules) for gpu in gpus)
    is_other_major = bool(toolkit_in_use) and candidate.toolkit[:1] != toolkit_in_use[:1]

    is_declared = _is_in_declared_range(candidate, need, rules)
    if is_declared:  # The lowest of a range is what the build was tested with.
        distance: tuple[object, ...] = candidate.version
    else:
        distance = _distance_from_wanted_release(candidate, need, rules, toolkit_in_use)
    return (
        need.kind == "data" and is_conda,  # One small file is not worth a whole toolkit.
        unsupported_gpus,
        not is_declared,
        is_other_major,
        distance,
        is_conda,
        _descending_key(package_version),
        candidate.origin == "a download",  # As opposed to a folder of wheels.
    )


def is_ideal_download(candidate: Candidate, need: Need, rules: CandidateRules) -> bool:
    """Say whether a download is what the build asks for, so that no other index could do better."""
    if candidate.is_whole:
        return False
    if _declared_specifier(need, rules):
        return _is_in_declared_range(candidate, need, rules)
    release, wanted = _actual_and_wanted_release(candidate, need, rules, need.toolkit)
    return not wanted or release == wanted or need.kind == "data"


def _distance_from_wanted_release(
    candidate: Candidate, need: Need, rules: CandidateRules, toolkit_in_use: Version
) -> tuple[object, ...]:
    """Return a key for the wanted release, then the later ones, then the earlier, nearest first."""
    release, wanted = _actual_and_wanted_release(candidate, need, rules, toolkit_in_use)
    if wanted and release >= wanted:
        return 0, release
    if wanted:
        return 1, _descending_key(release)
    # Within one soname, only the newest is sure to have every symbol.
    driver_limit = rules.limits.toolkits.get(rules.knowledge.family_of(need.name).stack)
    is_newer_than_driver = bool(driver_limit and candidate.toolkit > driver_limit)
    return 2, is_newer_than_driver, _descending_key(release)


def _actual_and_wanted_release(
    candidate: Candidate, need: Need, rules: CandidateRules, toolkit: Version
) -> tuple[Version, Version]:
    """Return a candidate's release, and the wanted one: `()` where the build names none.

    A family that is part of a toolkit goes by the toolkit's release, and any other by its own.
    """
    family = rules.knowledge.family_of(need.name)
    if family.separate or not family.stack:
        release = candidate.version[:2]
        wanted = need.minimum
    else:
        release = candidate.toolkit
        wanted = toolkit
    if len(wanted) < 2:
        return release, ()
    return release, wanted[:2]


def _declared_specifier(need: Need, rules: CandidateRules) -> str:
    """Return the range of versions that the build declares for a need, or an empty string.

    The range does not hold for a need of a library from a later toolkit than the build's.
    """
    family = rules.knowledge.family_of(need.name)
    if need.toolkit != rules.consumer.toolkit_for(family):
        return ""
    return rules.consumer.declared.get(family.id, "")


def _is_in_declared_range(candidate: Candidate, need: Need, rules: CandidateRules) -> bool:
    """Say whether the build declares a range of versions, and a candidate's lies in it."""
    if not candidate.version:
        return False
    declared = _declared_specifier(need, rules)
    if not declared:
        return False
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return format_version(candidate.version) in SpecifierSet(declared)
    except InvalidSpecifier:  # It comes from some package's metadata, and is only a preference.
        return False


def _has_code_for_gpu(gpu: Version, candidate: Candidate, rules: CandidateRules) -> bool:
    """Say whether a GPU's compute capability is neither too new nor too old for a candidate."""
    family = rules.knowledge.family_of(candidate.name)
    generation = rules.knowledge.toolkit_of(family).find_generation(candidate.toolkit)
    if generation and not family.separate and gpu > parse_version(generation.capability[1]):
        return False
    if rules.find_later_release_for_gpu(gpu, candidate):
        return False
    return gpu >= rules.minimum_compute_capability(candidate)


def _descending_key(version: Version) -> Version:
    """Return a key that sorts versions from the newest to the oldest."""
    return (*(-number for number in version), 1)
