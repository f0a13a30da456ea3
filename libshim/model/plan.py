"""A plan is plain data: the file chosen for each need, and why the other candidates lost."""

from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import Literal

import msgspec

from libshim.model.family import NeedKind
from libshim.model.findings import FindingCode
from libshim.model.forward_compatibility import DRIVER_LIBRARY, ForwardRelease
from libshim.model.need import Need
from libshim.model.package import Download, Package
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
    plugin_needs: tuple[str, ...] = ()  # What the plugins that came with it link besides.
    is_whole: bool = False  # A download that is to be installed as a prefix.
    parts: tuple[str, ...] = ()  # The sub-libraries that lie beside it.
    is_on_default_path: bool = False  # Every process finds it, with no help.
    alias_of: str | None = None  # Its own name, where that is another.
    objection: Objection | None = None

    @property
    def rejection_key(self) -> tuple[str, Path | None]:
        """The family and file that a failure of this candidate rules out.

        An index has many builds of a family, and one try is enough, so their key has no file.
        """
        is_one_of_many = self.form == "download" and not self.is_distro_package
        if is_one_of_many:
            return self.family, None
        return self.family, self.file

    @property
    def needed_with_plugins(self) -> tuple[str, ...]:
        """The names that are loaded along with it, if they can be had."""
        return *self.needed, *self.plugin_needs

    @property
    def is_distro_package(self) -> bool:
        """Whether the file is from a Linux distribution's package."""
        return bool(self.package and self.package.is_distro_package)

    @property
    def is_packed(self) -> bool:
        """Whether the file has yet to be downloaded or unpacked."""
        return self.form != "file"

    @property
    def is_untrusted(self) -> bool:
        """Whether the file lies on this machine, and fits but for who can replace it."""
        if not self.objection:
            return False
        return self.objection.code == "untrusted-file" and self.form != "download"

    @property
    def search_location(self) -> Path:
        """The archive or folder that `--search` would be given for this file."""
        return self.path if self.is_packed else self.path.parent

    @property
    def package_name(self) -> str:
        """The name of the file's package, which is empty if none is known."""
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
    # By name, each with whatever ruled it out.
    considered_candidates: dict[str, tuple[Candidate, ...]]
    # By name: why a provider had nothing to offer.
    provider_misses: dict[str, tuple[Objection, ...]]
    is_skipped: bool = False  # It cannot be fixed, so nothing is downloaded or linked for it.
    # The links that the consumer asks for. The rest are their dependencies.
    requested_links: tuple[str, ...] = ()
    replaces_a_file: bool = False  # One of those stands in for a file that is there but unfit.

    @property
    def lacks_a_required_need(self) -> bool:
        """Whether any required need is unmet."""
        return any(self.unmet_needs.values())

    @property
    def has_failed(self) -> bool:
        """Whether the consumer is skipped, or would still lack something that it requires."""
        return self.is_skipped or self.lacks_a_required_need

    def is_in_no_index(self, name: str) -> bool:
        """Say whether a need is unmet, though every index has answered the question for it."""
        misses = self.provider_misses.get(name, ())
        has_answered = bool(misses) and all(miss.code != "download-failed" for miss in misses)
        return name in self.unmet_needs and has_answered and not self.find_failed_candidates(name)

    def find_failed_candidates(self, name: str) -> dict[Candidate, Objection]:
        """Return the candidates for a name that were tried and failed, each with the reason."""
        failed = {}
        for candidate in self.considered_candidates.get(name, ()):
            if candidate.objection and candidate.objection.code == "verify-failed":
                failed[candidate] = candidate.objection
        return failed

    def is_held_up_by(self, name: str) -> bool:
        """Say whether nothing was chosen for a required need, or for a candidate's dependency."""
        return self.unmet_needs.get(name, name not in self.choices)


class HelperPlan(msgspec.Struct, frozen=True):
    """The plan for a need that is met apart from the libraries: a file, a download, or neither.

    That is a program, a file at a full path, or a newer library for the GPU's driver.
    """

    consumer: str
    need: Need
    name: str = ""  # The one of the need's names that is provided.
    file: Path | None = None
    downloads: tuple[Download, ...] = ()  # Its package, and then all that this needs.
    misses: tuple[Objection, ...] = ()  # Why each index has nothing.
    driver: ForwardRelease | None = None  # The release, if it is for the driver and has found one.

    @property
    def is_for_driver(self) -> bool:
        return self.need.name == DRIVER_LIBRARY

    @property
    def is_unmet(self) -> bool:
        return not (self.file or self.downloads)


class Plan(msgspec.Struct, frozen=True):
    """The plans for all of a target's consumers."""

    consumer_plans: tuple[ConsumerPlan, ...]
    helper_plans: tuple[HelperPlan, ...] = ()

    def find_helper_plan(self, consumer: str, name: str) -> HelperPlan | None:
        """Return the plan for one of a consumer's programs, or None."""
        for helper_plan in self.helper_plans:
            if (helper_plan.consumer, helper_plan.need.name) == (consumer, name):
                return helper_plan
        return None

    def find_consumer_plan(self, consumer: str) -> ConsumerPlan | None:
        """Return the plan for the consumer of this name, or None."""
        for consumer_plan in self.consumer_plans:
            if consumer_plan.consumer == consumer:
                return consumer_plan
        return None

    def links_of(self, consumer: str) -> dict[str, Candidate]:
        """Return a consumer's links by name, or none if it has no plan."""
        consumer_plan = self.find_consumer_plan(consumer)
        return consumer_plan.links if consumer_plan else {}

    def choices_with_form(self, form: str) -> Iterator[Candidate]:
        """Yield the choices that have this form, for every consumer that is not skipped."""
        for consumer_plan in self.consumer_plans:
            if consumer_plan.is_skipped:
                continue
            for choice in consumer_plan.choices.values():
                if choice.form == form:
                    yield choice
