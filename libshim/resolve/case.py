"""What the resolver is given about one consumer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim.loader.need_result import NeedResult
from libshim.resolve.consumer_problem import RuledOut
from libshim.resolve.retention import EarlierFix
from libshim.resolve.rules import CandidateRules


@dataclass(frozen=True)
class ConsumerCase:
    """One consumer, as it stands with no shim in effect."""

    rules: CandidateRules
    answers: Mapping[str, NeedResult]
    # The last fix's files, by name.
    previous_links: Mapping[str, Path] = field(default_factory=dict)
    features: Collection[str] = ()  # The optional families that the user asks for.
    has_search_paths: bool = False  # The user has named a place to take files from.
    may_download: bool = True
    takes_offers: bool = True  # The needs that are only offered are worth a search too.
    # The names for which every place on the machine is looked in.
    names_to_explain: Collection[str] = ()
    ruled_out: RuledOut = field(default_factory=dict)
    is_skipped: bool = False
    earlier_fix: EarlierFix = field(default_factory=EarlierFix)
