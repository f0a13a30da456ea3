"""What a distribution's metadata says that it is about, and that its users must install."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from libshim.model.target import Distribution

_WORD = re.compile(r"[a-z0-9][a-z0-9_+]*(?:-[a-z0-9_+]+)*")
_AFFIXES = re.compile(r"^(py(thon)?3?|lib|aio)|(py(thon)?|wrap(per)?|lib|kit)?\d?$")
_SENTENCE_END = re.compile(r"\n\s*\n|\n\s*[-*#$>]|\.\s")
_DEMAND = re.compile(
    r"\b(apt(-get)?|yum|dnf|brew|conda|mamba|port)( -\S+)* install\b|\b(requires?|required|needs?"
    r"|must|ensure|make sure|depends|prerequisites?|installed|install(?! [-\w]*\[))\b|\bpath\b"
)
_NO_DEMAND = re.compile(
    r"option|if you (want|wish|would|plan|intend|need)|\b(no|not|without|pip3?|clone|tests?)\b"
    r"|develop|contribut|documentation|n't"
)
# A section for the package's own developers, up to the next heading of Markdown or of reST.
_SIDE_TITLE = r"[^\n]{0,30}\b(?:dev|develop\w*|contribut\w*|tests?|testing|optional)\b[^\n]{0,30}"
_UNDERLINE = r"\n[-=~^]{4,}$"
_SIDE_SECTION = re.compile(
    rf"^(?:##+ {_SIDE_TITLE}$|{_SIDE_TITLE}{_UNDERLINE}).*?(?=^##+ |^[^\n]+{_UNDERLINE}|\Z)",
    re.MULTILINE | re.DOTALL,
)
_CALLED_A_PROGRAM = r"([\w+-]+) (?:executable|binary|program|command[- ]line|cli)\b"
_WRAPPED_PHRASES = (
    r"\b(?:wrapper|interface|binding|front-?end|driver|bridge)s?(?: \w+)? "
    r"(?:for|around|to|of|over|on|with) ((?:\S+ ?){1,3})",
    r"\b(?:wraps?|wrapping|via|using|based on|calls?|calling|access|control) ((?:\S+ ?){1,2})",
    r"([\w+-]+) (?:python )?(?:wrapper|bindings?)\b",
    _CALLED_A_PROGRAM,
)
_INSTALLED_PHRASES = (
    r"\b(?:apt|apt-get|yum|dnf|brew|port)(?: -\S+)* install (.*)",
    r"([\w+-]+) (?:is |be |to be |must be )?(?:installed|(?:in|on) (?:your|the) \$?path)",
    _CALLED_A_PROGRAM,
)
_FETCHER_WORDS = ("downloader", "installer", "installs")
# One of many formats or back ends, as in "html, latex, markdown, pdf", is no package's subject.
_ENUMERATION = re.compile(r"(?:[\w+-]+, ){4,}(?:and |or )?[\w+-]+")
_MIN_PART_LENGTH = 4  # A shorter word is found inside a name by chance.


@dataclass(frozen=True)
class SelfDescription:
    """The words with which a package describes itself, all in lower case."""

    own_name: str  # The distribution's. Its source has that everywhere.
    name_parts: frozenset[str]  # Of that and the package's, with and without affixes such as `py`.
    summary: frozenset[str]
    wrapped: frozenset[str]  # Those of the summary that stand as in "a wrapper for X".
    demanded: frozenset[str]  # Its keywords, and the sentences that say what to install.
    # Those that stand as in "apt install X" or "the X executable", and its classifiers' languages.
    installed: frozenset[str]

    @property
    def is_pure(self) -> bool:
        """Whether the package says that it does its work in Python alone."""
        return {"pure", "python"} <= self.summary

    def fetches(self, name: str) -> bool:
        """Say whether this is a tool that downloads or installs a program."""
        words = self.name_parts | self.summary
        is_fetcher = "static" in self.name_parts or not words.isdisjoint(_FETCHER_WORDS)
        return is_fetcher and name.lower() in words

    def is_named_after(self, terms: Iterable[str]) -> bool:
        """Say whether one of the package's names holds one of these terms."""
        for term in terms:
            if term in self.name_parts:
                return True
            if len(term) >= _MIN_PART_LENGTH and any(term in part for part in self.name_parts):
                return True
        return False


def read_self_description(package: str, distribution: Distribution | None) -> SelfDescription:
    """Return how a package describes itself. With no distribution, it has only its name."""
    own_name = distribution.name if distribution else package.lower()
    metadata = distribution.read_metadata() if distribution else ""
    headers, _, body = metadata.lower().partition("\n\n")
    summary = [_ENUMERATION.sub(" ", distribution.summary.lower())] if distribution else []
    demands = re.findall(r"(?m)^(?:keywords|requires-external):(.*)", headers)
    body += "".join(re.findall(r"(?m)^ {8}(.*\n)", headers))  # As the oldest format has it.
    languages = re.findall(r"(?m)^classifier: programming language :: (\w+)$", headers)
    body = _SIDE_SECTION.sub("", re.sub(r"https?://[^\s)>]+", "", body))
    for sentence in _SENTENCE_END.split(body):
        if _DEMAND.search(sentence) and not _NO_DEMAND.search(sentence):
            demands.append(sentence)
    return SelfDescription(
        own_name=own_name,
        name_parts=_split_names([package, own_name]),
        summary=_split_words(summary),
        wrapped=_find_phrases(_WRAPPED_PHRASES, summary),
        demanded=_split_words(demands),
        installed=_find_phrases(_INSTALLED_PHRASES, demands).union(languages),
    )


def _find_phrases(phrases: Iterable[str], texts: Iterable[str]) -> frozenset[str]:
    """Return the words that stand in the group of one of these regular expressions."""
    plain = re.sub(r"[`'\"*\[\]()]", "", "\n".join(texts))
    found = []
    for phrase in phrases:
        found += re.findall(phrase, plain)
    return _split_words(found)


def _split_names(names: Iterable[str]) -> frozenset[str]:
    """Return each name and its parts, as `tesseract` is one of `pytesseract`."""
    parts = set()
    for name in names:
        whole = name.lower().replace("_", "-")
        for part in (whole, *whole.split("-")):
            parts.add(part)
            parts.add(re.sub(r"^py(thon)?|py(thon)?$", "", part).strip("-"))
            parts.add(_AFFIXES.sub("", part).strip("-"))
    return frozenset(parts - {""})


def _split_words(texts: Iterable[str]) -> frozenset[str]:
    """Return the words of some texts. One with a hyphen is there both whole and in parts."""
    words = set()
    for word in _WORD.findall(" ".join(texts)):
        words.add(word.strip("_"))
        words.update(word.split("-"))
    return frozenset(words)
