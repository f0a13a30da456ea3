"""What the rest of a log shows about a library that was not found."""

from collections.abc import Iterator

from libshim.diagnosis.logs.loads import LoggedLoad, normalize_library_name
from libshim.diagnosis.logs.scan import LogScan, PhraseMatch
from libshim.model.names import library_filename, library_major_version, library_stem
from libshim.model.toolkit import Generation
from libshim.model.versions import parse_version


def collect_evidence(load: LoggedLoad, loads: list[LoggedLoad], scan: LogScan) -> dict[str, str]:
    """Return the words of a cause's `shown` that hold for a load, each with its line or ""."""
    knowledge = scan.knowledge
    name = normalize_library_name(load.name)
    evidence: dict[str, str] = {knowledge.family_of(load.name).kind: ""}
    if any(map(knowledge.is_gpu_library, load.wanted_by)):
        evidence["wanted-by-gpu"] = ""
    is_on_linux = not (scan.matches_for("windows", "macos") or load.name.lower().endswith(".dll"))
    filename = library_filename(load.name, "linux")
    if is_on_linux and knowledge.is_other_systems_library(filename, "linux"):
        evidence["other-system"] = ""
    if len(versions_tried(load, loads)) > 1:
        evidence["fallback"] = ""
    for match in scan.matches_for("loaded"):
        if normalize_library_name(match.slots["lib"]) == name:
            evidence.setdefault("loaded", match.line)
    for kind, match in _find_listed_files(name, loads, scan):
        evidence.setdefault(kind, match.line)
    for is_same_version, match in find_listed_packages(load.name, scan):
        kind = "package" if is_same_version else "other-package"
        evidence.setdefault(kind, match.line)
    return evidence


def versions_tried(load: LoggedLoad, loads: list[LoggedLoad]) -> list[LoggedLoad]:
    """Return the loads of any version of this library that failed for the same reason.

    A program that asks for several versions of one library needs any one of them.
    """
    stem = library_stem(load.name)
    versions = []
    for other in loads:
        if other.reason_id == load.reason_id and library_stem(other.name) == stem:
            versions.append(other)
    return versions


def _find_listed_files(
    name: str, loads: list[LoggedLoad], scan: LogScan
) -> Iterator[tuple[str, PhraseMatch]]:
    """Yield each listing of some version of a library, with the word for how its name compares."""
    absent = _find_files_reported_absent(loads, scan)  # A message about a file is no listing of it.
    for match in scan.matches_for("file"):
        file = normalize_library_name(match.slots["lib"])
        if library_stem(file) != library_stem(name) or file in absent or file.endswith(".so"):
            continue
        if file == name:
            yield "file", match
        elif file.startswith(f"{name}.") and not scan.knowledge.generations_with_library(file):
            yield "longer-name", match
        else:
            yield "other-file", match


def _find_files_reported_absent(loads: list[LoggedLoad], scan: LogScan) -> set[str]:
    """Return the files that a message says do not exist, or names by a path that did not load."""
    names = [match.slots["lib"] for match in scan.matches_for("no-such-file")]
    names += [load.name for load in loads if "folder" in load.slots]
    return set(map(normalize_library_name, names))


def find_listed_packages(name: str, scan: LogScan) -> Iterator[tuple[bool, PhraseMatch]]:
    """Yield each listed package that holds a library, with whether it is the wanted version."""
    knowledge = scan.knowledge
    family = knowledge.family_of(name).id
    generations = knowledge.generations_with_library(name)
    cuda_majors = {str(generation.first_version[0]) for generation in generations}
    for wheel in scan.matches_for("wheel"):
        wheel_name = wheel.slots["word"].lower().replace("_", "")
        if knowledge.logs.wheels.get(wheel_name) != family:
            continue
        if generations:
            yield wheel.slots["want"] in cuda_majors, wheel
        elif family == "cudnn":
            yield _has_same_major(wheel, name), wheel

    if family == "cudnn":
        for package in scan.matches_for("cudnn-package"):
            yield _has_same_major(package, name), package
    elif generations:
        for package in scan.matches_for("toolkit"):
            yield _find_toolkit_generation(package, scan) in generations, package


def _has_same_major(package: PhraseMatch, name: str) -> bool:
    """Say whether a listed package has the major version that is in a library's name."""
    return parse_version(package.slots["have"])[:1] == library_major_version(name)


def _find_toolkit_generation(package: PhraseMatch, scan: LogScan) -> Generation | None:
    """Return the generation whose file names a listed CUDA toolkit has, if one is known."""
    version = parse_version(package.slots["have"])[:2]
    generation = scan.knowledge.generation_for_version(version)
    # Before 11, every release renamed its files, so a generation covers no later release.
    if generation and (version >= (11,) or version == generation.first_version):
        return generation
    return None
