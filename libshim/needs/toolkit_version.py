"""Which version of a toolkit a package was built with. Each witness is sometimes wrong."""

import re
from collections.abc import Iterable

from libshim.model.findings import Finding
from libshim.model.need import Consumer
from libshim.model.target import Distribution
from libshim.model.toolkit import Toolkit, extract_major_minor
from libshim.model.versions import Version, format_version, parse_version


def detect_toolkit_version(
    consumer: Consumer, toolkit: Toolkit, names: Iterable[str], stated: Version
) -> tuple[Version, tuple[Finding, ...]]:
    """Return the version of a toolkit that a consumer was built with, and any finding about it.

    `names` are what the loader is asked for, so they outrank the metadata, which outranks the
    version that is `stated` in the source. A lesser witness that agrees may add the minor.
    """
    witnesses = {
        "binaries": toolkit.version_from_file_names(names),
        "metadata": _version_from_metadata(consumer.distribution, toolkit),
        "source": stated,
    }
    known = {witness: version for witness, version in witnesses.items() if version}
    if not known:
        if toolkit.generations:
            return (), (_unknown_version_finding(consumer, toolkit),)
        return (), ()

    major = next(iter(known.values()))[:1]
    agreeing = [version for version in known.values() if version[:1] == major]
    most_exact = max(reversed(agreeing), key=len)  # Of equals, the last witness's.
    if len(agreeing) < len(known):
        return most_exact, (_version_conflict_finding(consumer, toolkit, known),)
    return most_exact, ()


def _version_from_metadata(distribution: Distribution | None, toolkit: Toolkit) -> Version:
    """Return the version in a distribution's name, or else in those of the wheels it requires."""
    if not distribution:
        return ()
    in_own_name = extract_major_minor(toolkit.in_name, distribution.name)
    return in_own_name or _version_from_required_wheels(distribution, toolkit)


def _version_from_required_wheels(distribution: Distribution, toolkit: Toolkit) -> Version:
    """Return the one version that all of the toolkit's wheels in the requirements have, or `()`.

    An extra that is named for a version counts too: with two of them, the build serves both.
    """
    if not toolkit.wheel_tag:
        return ()
    versions: set[Version] = set()
    for requirement in distribution.requirements:
        if requirement.startswith(f"{toolkit.wheels}-"):
            versions.update(map(parse_version, re.findall(toolkit.wheel_tag, requirement)))
    return versions.pop() if len(versions) == 1 else ()


def _unknown_version_finding(consumer: Consumer, toolkit: Toolkit) -> Finding:
    """Return the note for a build in which no witness shows the toolkit's version."""
    return Finding(
        "not-checked",
        "info",
        f"{consumer.title} does not show which {toolkit.title} it was built with, so only the "
        "libraries that it links were checked.",
        "if its log names another library, add it with `libshim fix --need NAME`.",
    )


def _version_conflict_finding(
    consumer: Consumer, toolkit: Toolkit, known: dict[str, Version]
) -> Finding:
    """Return the warning for a build whose witnesses give different major versions."""
    claims = []
    for witness, version in known.items():
        claims.append(f"{format_version(version)} by its {witness}")
    listed = ", ".join(claims)
    return Finding(
        toolkit.mismatch,
        "warning",
        f"{consumer.title} disagrees with itself about its {toolkit.title}: {listed}. libshim goes "
        f"by its {next(iter(known))}.",
        "if one build was installed over another, uninstall both and install one.",
    )
