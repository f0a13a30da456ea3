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
    """`names` are what the loader is asked for, so they outrank the metadata, which outranks the
    source. A lesser witness that agrees may add the minor."""
    witnesses = {
        "binaries": toolkit.version_from_file_names(names),
        "metadata": _version_from_metadata(consumer.distribution, toolkit)
        if consumer.distribution
        else (),
        "source": stated,
    }
    known = {witness: version for witness, version in witnesses.items() if version}
    if not known:
        return (), (_unknown_version_finding(consumer, toolkit),) if toolkit.generations else ()
    major = next(iter(known.values()))[:1]
    agreeing = [version for version in known.values() if version[:1] == major]
    notes = (
        ()
        if len(agreeing) == len(known)
        else (_version_conflict_finding(consumer, toolkit, known),)
    )
    return max(reversed(agreeing), key=len), notes


def _version_from_metadata(distribution: Distribution, toolkit: Toolkit) -> Version:
    """In its own name, or else in those of the toolkit's wheels that it requires."""
    wheels = (text for text in distribution.requirements if text.startswith(f"{toolkit.wheels}-"))
    # An extra that is named for a version counts too: with two of them, the build serves both.
    tags = (tag for text in wheels for tag in re.findall(toolkit.wheel_tag or "(?!)", text))
    versions = set(map(parse_version, tags))
    required = versions.pop() if len(versions) == 1 else ()
    return extract_major_minor(toolkit.in_name, distribution.name) or required


def _unknown_version_finding(consumer: Consumer, toolkit: Toolkit) -> Finding:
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
    claims = ", ".join(
        f"{format_version(version)} by its {witness}" for witness, version in known.items()
    )
    return Finding(
        toolkit.mismatch,
        "warning",
        f"{consumer.title} disagrees with itself about its {toolkit.title}: {claims}. libshim goes "
        f"by its {next(iter(known))}.",
        "if one build was installed over another, uninstall both and install one.",
    )
