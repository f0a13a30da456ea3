"""One pass over a log, keeping the first few distinct sightings of each phrase."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO

from libshim.diagnosis.logs.log_knowledge import LogKnowledge
from libshim.diagnosis.logs.phrases import Phrase, PhrasePrefilter, compile_phrases
from libshim.diagnosis.logs.text import EDGE_MARGIN, normalize_whitespace, quote_line, read_windows

# For each phrase. Known libraries are counted apart, so that no flood of others can hide one.
MAX_MATCHES_PER_PHRASE = 100
_CONTEXT_BYTES_BEFORE, _CONTEXT_BYTES_AFTER = (
    800,
    400,
)  # Enough for the last frames of a traceback, and for a long path.


@dataclass(frozen=True)
class PhraseMatch:
    sign_id: str
    position: tuple[int, int]
    slots: dict[str, str]
    line: str  # For showing.
    text_before: bytes
    matched_text: bytes
    text_after: bytes

    def overlaps(self, other: "PhraseMatch") -> bool:
        first, second = sorted((self, other), key=lambda each: each.position)
        window, start = first.position
        return second.position < (window, start + len(first.matched_text))


@dataclass(frozen=True)
class LogScan:
    """All that a log was seen to say, in its own order."""

    matches: tuple[PhraseMatch, ...]
    overflowed_sign_ids: frozenset[str]  # Signs with more distinct sightings than were kept.
    knowledge: LogKnowledge

    @cached_property
    def sign_ids(self) -> frozenset[str]:
        return frozenset(sighting.sign_id for sighting in self.matches)

    def matches_for(self, *signs: str) -> list[PhraseMatch]:
        return [sighting for sighting in self.matches if sighting.sign_id in signs]


@dataclass
class _MatchCollector:
    sign_id: str
    phrase: Phrase
    known_library_matches: dict[tuple[str, ...], PhraseMatch] = field(default_factory=dict)
    other_matches: dict[tuple[str, ...], PhraseMatch] = field(default_factory=dict)
    has_overflowed: bool = False

    @property
    def is_finished(self) -> bool:
        return bool(self.other_matches) and not self.phrase.has_slots

    def should_search(self, letters: PhrasePrefilter) -> bool:
        if self.is_finished or not letters.may_contain(self.phrase):
            return False
        return (
            len(self.other_matches) < MAX_MATCHES_PER_PHRASE
            or not self.has_overflowed
            or letters.may_name_known_library
        )

    def search(
        self, window: int, text: bytes, lowered: bytes, whole: range, known: LogKnowledge
    ) -> None:
        for start, end, slots in self.phrase.find_matches(text, lowered, known):
            key = tuple(slots.values())
            if (
                key in self.known_library_matches
                or key in self.other_matches
                or start not in whole
                or end not in whole
            ):
                continue
            kept = (
                self.known_library_matches
                if any(map(known.library_pattern.match, key))
                else self.other_matches
            )
            if len(kept) == MAX_MATCHES_PER_PHRASE:
                self.has_overflowed = True
                continue
            around = (
                text[max(0, start - _CONTEXT_BYTES_BEFORE) : start],
                text[start:end],
                text[end : end + _CONTEXT_BYTES_AFTER],
            )
            line = quote_line(text, start, end)
            kept[key] = PhraseMatch(self.sign_id, (window, start), slots, line, *around)
            if self.is_finished:
                return


def scan_log(stream: BinaryIO, known: LogKnowledge) -> LogScan:
    watches = [
        _MatchCollector(sign.id, each)
        for sign in known.logs.patterns
        for each in compile_phrases(sign.phrases)
    ]
    for number, window in enumerate(read_windows(stream)):
        letters = PhrasePrefilter(window.text, known)
        due = [watch for watch in watches if watch.should_search(letters)]
        if not due:
            continue
        text = normalize_whitespace(window.text)
        # Padding may be most of a window, so its edges are measured before it is tidied.
        head = 0 if window.is_first else len(normalize_whitespace(window.text[:EDGE_MARGIN]))
        tail = 0 if window.is_last else len(normalize_whitespace(window.text[-EDGE_MARGIN:]))
        lowered = text.lower()
        for watch in due:
            watch.search(number, text, lowered, range(head, len(text) - tail + 1), known)
    found = [
        each
        for watch in watches
        for each in (*watch.known_library_matches.values(), *watch.other_matches.values())
    ]
    return LogScan(
        tuple(sorted(found, key=lambda sighting: sighting.position)),
        frozenset(watch.sign_id for watch in watches if watch.has_overflowed),
        known,
    )
