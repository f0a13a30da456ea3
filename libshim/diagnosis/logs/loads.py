"""Each load that failed, as what was asked for, by whom, and why it was refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from libshim.diagnosis.logs.phrases import compile_phrases
from libshim.diagnosis.logs.requester import identify_requester
from libshim.diagnosis.logs.scan import LogScan, PhraseMatch
from libshim.knowledge.logs import LoaderReasonPattern
from libshim.model.names import library_stem

_MAX_REASON_DISTANCE = (
    200  # Bytes between an attempt and its reason: Windows' sentence, in any language.
)
_LIBRARY_SUFFIXES = {"windows": ".dll", "macos": ".dylib"}
_NON_FATAL_REASONS = ("preload", "unversioned")  # The loader says these, and goes on.


@dataclass
class LoggedLoad:
    name: str  # Empty where the message names nothing.
    reason_id: str
    line: str
    slots: dict[str, str]  # The words of the message that gave the reason, and who asked.
    has_failed: bool = False  # The file itself did not load.
    sign_ids: set[str] = field(default_factory=set)  # Of every message about it.
    blamed_files: set[str] = field(default_factory=set)  # Other files that those blame.
    wanted_by: list[str] = field(default_factory=list)  # Libraries that blame it.


def find_failed_loads(page: LogScan) -> list[LoggedLoad]:
    """In the log's order, under one spelling each, and with the most telling reason given."""
    reasons = {reason.id: reason for reason in page.knowledge.logs.reason}
    rank = list(reasons).index
    attempts = {attempt.id for attempt in page.knowledge.logs.attempt}
    loads: dict[str, LoggedLoad] = {}
    for name, why, sighting in _find_load_messages(page):
        slots = {**sighting.slots, **identify_requester(sighting), "lib": name}
        load = loads.setdefault(
            normalize_library_name(name), LoggedLoad(name, why, sighting.line, slots)
        )
        if rank(why) < rank(load.reason_id):
            load.reason_id, load.line, load.slots = why, sighting.line, {**load.slots, **slots}
        load.slots = {**slots, **load.slots}
        load.sign_ids.add(sighting.sign_id)
        if sighting.sign_id in attempts:
            load.blamed_files |= {normalize_library_name(slots.get("dep", name))} - {
                normalize_library_name(name)
            }
    # A message with no traceback of its own belongs to the package that the others name.
    named = next((load.slots for load in loads.values() if "package" in load.slots), None)
    for load in loads.values():
        if named and not load.slots.keys() & {"package", "program"}:
            load.slots |= {"package": named["package"], "by": named["by"]}
        load.has_failed = reasons[load.reason_id].failed or bool(load.sign_ids & attempts)
        for blamed in load.blamed_files & loads.keys():
            loads[blamed].wanted_by.append(load.name)
    found = list(loads.values())
    return [load for load in found if not _is_duplicate_load(load, found, page)]


def normalize_library_name(name: str) -> str:
    return name if ".so" in name else name.lower()


def _find_load_messages(page: LogScan) -> Iterator[tuple[str, str, PhraseMatch]]:
    """The name and the reason in each message."""
    logs = page.knowledge.logs
    attempts = {attempt.id: attempt for attempt in logs.attempt}
    sightings = page.matches_for(*attempts, *(reason.id for reason in logs.reason))
    named = [each for each in sightings if "lib" in each.slots and each.sign_id != "sought"]
    for sighting in sightings:
        if "lib" not in sighting.slots and any(map(sighting.overlaps, named)):
            continue
        name, why = sighting.slots.get("lib", ""), sighting.sign_id
        if attempt := attempts.get(sighting.sign_id):
            name = _truncate_to_major_version(name) if attempt.full_version else name
            why = attempt.why or _find_nearest_reason(sighting, page) or "unstated"
        elif why == "sought":
            why = _find_nearest_reason(sighting, page) or why
        yield name, why, sighting


def _find_nearest_reason(sighting: PhraseMatch, page: LogScan) -> str | None:
    before = sighting.text_before[-_MAX_REASON_DISTANCE:]
    text = before + sighting.matched_text + sighting.text_after[:_MAX_REASON_DISTANCE]
    first, last = len(before), len(before) + len(sighting.matched_text)

    def distances(reason: LoaderReasonPattern) -> Iterator[int]:
        for phrase in compile_phrases(reason.beside):
            for start, end, _ in phrase.find_matches(text, text.lower(), page.knowledge):
                yield max(first - end, start - last, 0)

    near = [(gap, reason.id) for reason in page.knowledge.logs.reason for gap in distances(reason)]
    return min(near, key=lambda pair: pair[0])[1] if near else None


def _library_base_name(name: str) -> str:
    return re.split(r"-\d|\.", name.lower().removeprefix("lib"))[0]


def _truncate_to_major_version(name: str) -> str:
    return re.sub(r"(\.so\.\d+)\..*", r"\1", name)


def _is_duplicate_load(load: LoggedLoad, loads: list[LoggedLoad], page: LogScan) -> bool:
    name, others = load.name, [other for other in loads if other is not load]
    if not name:
        return any(other.reason_id == load.reason_id for other in others)
    if load.sign_ids == {"sought"}:  # A package's summary of what the loader said before.
        told = [other for other in others if other.name and other.sign_ids != {"sought"}]
        if (
            any(other.reason_id not in _NON_FATAL_REASONS for other in told)
            or "silent" in page.sign_ids
        ):
            return True
        if "." not in name:  # Of its several words for one library, a file's name or the first.
            sought = [each for each in loads if each.sign_ids == load.sign_ids]
            return any("." in each.name for each in sought) or sought[0] is not load
    # Programs try every system's name in turn.
    native = next((end for fact, end in _LIBRARY_SUFFIXES.items() if fact in page.sign_ids), ".so")
    if native not in name.lower() and any(
        native in other.name.lower() and _library_base_name(other.name) == _library_base_name(name)
        for other in others
    ):
        return True
    # They also try `libx.so.9.1`, `libx.so.9` and `libx.so` in turn.
    names = [other.name for other in others if other.sign_ids != {"sought"}]
    if name.endswith(".so"):
        return any(library_stem(other) == name[:-3] for other in names)
    return _truncate_to_major_version(
        name
    ) in names and not page.knowledge.generations_with_library(name)
