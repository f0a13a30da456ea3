"""A plan is plain data: the file chosen for each need, and why the other candidates lost."""

from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import Literal

import msgspec

from libshim.model.family import NeedKind
from libshim.model.findings import FindingCode
from libshim.model.package import Package
from libshim.model.versions import Version


class Rank(IntEnum):
    """How much a place is preferred. The best first."""

    RUNTIME = 0  # A general-purpose library that the process has anyway.
    LOADED_BY_OTHER_CONSUMER = 1  # What a package loads today, when the fix is for another.
    SEARCH_OPTION = 2  # By `--search`.
    BUNDLE = 3  # The one that `--from` names.
    SHARED = 4  # What another package in the environment loads.
    PREVIOUS_FIX = 5  # By the last fix.
    SAVED_SEARCH_OPTION = 6  # By an earlier `--search`.
    CURRENTLY_LOADED = 7  # What a consumer that lacks nothing loads today.
    TARGET = 8
    DISK = 9
    HOME = 10
    DISCOVERED_ARCHIVE = 11  # An archive that nobody named.
    DOWNLOAD = 12


class Objection(msgspec.Struct, frozen=True):
    """Why a file cannot meet a need. `text` completes the sentence "The file ..."."""

    code: FindingCode
    text: str


WRONG_VERSION_OBJECTION = Objection("wrong-version", "is another version")


class Candidate(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """A file that could meet a need. What is not known of it is empty."""

    name: str  # The name that it would stand under.
    family: str
    kind: NeedKind = "library"  # That of the need which it is offered for.
    # A file that is still packed is known from its package alone, and has that package's path.
    form: Literal["file", "archive", "download"] = "file"
    path: Path  # As found.
    file: Path  # With links resolved.
    rank: Rank = Rank.CURRENTLY_LOADED
    origin: str = ""  # For people: "`--search`", "conda's package cache".
    source: str = ""  # The same for all the files of one folder or package.
    package: Package | None = None
    version: Version = ()
    toolkit: Version = ()  # The version of the toolkit that it is from. It may be a major alone.
    soname: str | None = None
    needed: tuple[str, ...] = ()  # What it links or, while it is packed, is expected to need.
    parts: tuple[str, ...] = ()  # The sub-libraries that lie beside it.
    is_on_default_path: bool = False  # Every process finds it, with no help.
    alias_of: str | None = None  # Its own name, where that is another.
    objection: Objection | None = None

    @property
    def rejection_key(self) -> tuple[str, Path | None]:
        """What a failure rules out. An index has many builds of a family, and one try is enough."""
        is_one_of_many = self.form == "download" and not self.is_distro_package
        return self.family, None if is_one_of_many else self.file

    @property
    def is_distro_package(self) -> bool:
        return bool(self.package and self.package.is_distro_package)

    @property
    def is_packed(self) -> bool:
        return self.form != "file"

    @property
    def is_untrusted(self) -> bool:
        """It lies on this machine, and fits but for who can replace it."""
        code = self.objection and self.objection.code
        return code == "untrusted-file" and self.form != "download"

    @property
    def search_location(self) -> Path:
        """What `--search` would be given for it."""
        return self.path if self.is_packed else self.path.parent

    @property
    def package_name(self) -> str:
        return self.package.name if self.package else ""


class ConsumerPlan(msgspec.Struct, frozen=True):
    """The plan for one consumer."""

    consumer: str
    title: str
    choices: dict[str, Candidate]  # By name.
    needs_a_download: bool  # For a need that is required.
    links: dict[str, Candidate]  # The choices that a shim has to deliver.
    loads: dict[str, Path]  # The file behind each toolkit library's name, once it is applied.
    unmet_needs: dict[str, bool]  # Each name that nothing meets, and whether it is required.
    considered_candidates: dict[
        str, tuple[Candidate, ...]
    ]  # By name, each with whatever ruled it out.
    provider_misses: dict[
        str, tuple[Objection, ...]
    ]  # By name: why a provider had nothing to offer.
    is_skipped: bool = False  # It cannot be cured, so nothing is downloaded or linked for it.
    requested_links: tuple[
        str, ...
    ] = ()  # The links that it asks for. The rest are their dependencies.
    replaces_a_file: bool = False  # One of those stands in for a file that is there but unfit.

    @property
    def lacks_a_required_need(self) -> bool:
        return any(self.unmet_needs.values())

    @property
    def has_failed(self) -> bool:
        return self.is_skipped or self.lacks_a_required_need

    def is_held_up_by(self, name: str) -> bool:
        """Say whether nothing was chosen for a required need, or for a candidate's dependency."""
        return self.unmet_needs.get(name, name not in self.choices)


class Plan(msgspec.Struct, frozen=True):
    consumer_plans: tuple[ConsumerPlan, ...]

    def find_consumer_plan(self, consumer: str) -> ConsumerPlan | None:
        return next((part for part in self.consumer_plans if part.consumer == consumer), None)

    def links_of(self, consumer: str) -> dict[str, Candidate]:
        return part.links if (part := self.find_consumer_plan(consumer)) else {}

    def choices_with_form(self, form: str) -> Iterator[Candidate]:
        parts = (part for part in self.consumer_plans if not part.is_skipped)
        return (c for part in parts for c in part.choices.values() if c.form == form)
