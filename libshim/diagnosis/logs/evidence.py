"""What the rest of a page shows about a library that was not found."""

from collections.abc import Iterator

from libshim.diagnosis.logs.loads import LoggedLoad, normalize_library_name
from libshim.diagnosis.logs.scan import LogScan, PhraseMatch
from libshim.model.names import library_major_version, library_stem
from libshim.model.versions import parse_version


def collect_evidence(load: LoggedLoad, loads: list[LoggedLoad], page: LogScan) -> dict[str, str]:
    """The words that a cause's `shown` takes, each with the line that shows it, if one does."""
    name, known = normalize_library_name(load.name), page.knowledge
    found: dict[str, str] = {known.family_of(load.name).kind: ""}
    if any(map(known.is_gpu_library, load.wanted_by)):
        found["wanted-by-gpu"] = ""
    if len(versions_tried(load, loads)) > 1:
        found["fallback"] = ""
    for loaded in page.matches_for("loaded"):
        if normalize_library_name(loaded.slots["lib"]) == name:
            found.setdefault("loaded", loaded.line)

    # A message about a file is no listing of it.
    absent = {
        normalize_library_name(sighting.slots["lib"])
        for sighting in page.matches_for("no-such-file")
    }
    absent |= {normalize_library_name(each.name) for each in loads if "folder" in each.slots}
    for sighting in page.matches_for("file"):
        file = normalize_library_name(sighting.slots["lib"])
        if library_stem(file) != library_stem(name) or file in absent or file.endswith(".so"):
            continue
        is_longer = file.startswith(f"{name}.") and not known.generations_with_library(file)
        kind = "file" if file == name else "longer-name" if is_longer else "other-file"
        found.setdefault(kind, sighting.line)
    for fits, package in _find_listed_packages(load.name, page):
        found.setdefault("package" if fits else "other-package", package.line)
    return found


def versions_tried(load: LoggedLoad, loads: list[LoggedLoad]) -> list[LoggedLoad]:
    """A program that asks for several versions of one library needs any one of them."""
    stem = library_stem(load.name)
    return [
        each
        for each in loads
        if each.reason_id == load.reason_id and library_stem(each.name) == stem
    ]


def _find_listed_packages(name: str, page: LogScan) -> Iterator[tuple[bool, PhraseMatch]]:
    """Listed packages that hold some version of this library, and whether it is this version."""
    known = page.knowledge
    family, rows = known.family_of(name).id, known.generations_with_library(name)
    major = library_major_version(name)
    for wheel in page.matches_for("wheel"):
        if known.logs.wheels.get(wheel.slots["word"].lower().replace("_", "")) != family:
            continue
        if rows:
            yield any(str(row.first_version[0]) == wheel.slots["want"] for row in rows), wheel
        elif family == "cudnn":
            yield parse_version(wheel.slots["have"])[:1] == major, wheel
    if family == "cudnn":
        for package in page.matches_for("cudnn-package"):
            yield parse_version(package.slots["have"])[:1] == major, package
    elif rows:
        for package in page.matches_for("toolkit"):
            version = parse_version(package.slots["have"])[:2]
            row = known.generation_for_version(version)
            # Before 11, every release renamed its files, so a row covers no later one.
            covers = row is not None and (version >= (11,) or version == row.first_version)
            yield covers and row in rows, package
