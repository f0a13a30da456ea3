"""The solver's view of one consumer: each need's candidates in order, and what they need."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from libshim.model.names import library_major_version
from libshim.model.need import Need, SearchScope
from libshim.model.package import Package
from libshim.model.plan import Candidate, Objection, Rank
from libshim.model.versions import Version, format_version
from libshim.providers import Provider
from libshim.providers.data_files import LibraryDataProvider
from libshim.providers.folder import collection_root
from libshim.resolve.preference import download_sort_key, is_ideal_download, local_sort_key
from libshim.resolve.rules import CandidateRules
from libshim.resolve.solver import ChosenCandidates
from libshim.store import Store

# What has been tried to no avail: a family's file or archive or, with no path, all its downloads.
RuledOut = Mapping[tuple[str, Path | None], Objection]
# Says whether the distribution has replaced a package. The store gets no security updates.
UpdateFilter = Callable[[Package], bool]

_CHOSEN_BEFORE = (Rank.BUNDLE, Rank.PREVIOUS_FIX)  # A fix has used these files under these names.


@dataclass
class ConsumerProblem:
    rules: CandidateRules
    providers: Sequence[Provider]  # Best first.
    ruled_out: RuledOut
    spellings: dict[str, str]  # By the loader's key, since Windows ignores case.
    is_outdated: UpdateFilter
    planned_downloads: Sequence[Candidate] = ()
    # By name: every candidate that was offered, and each reason that a provider had none.
    seen_candidates: dict[str, dict[Candidate, None]] = field(default_factory=dict)
    provider_objections: dict[str, dict[Objection, None]] = field(default_factory=dict)
    _offers: dict[tuple[object, ...], list[Candidate]] = field(default_factory=dict)
    _library_data: LibraryDataProvider = field(default_factory=LibraryDataProvider)

    def find_family_leader(self, need: Need, chosen: ChosenCandidates) -> Candidate | None:
        """Return the chosen file that a need has to be met beside, if its family is taken whole."""
        if need.is_library_data:
            return None
        family = self.rules.knowledge.family_of(need.name)
        if not family.is_taken_whole:
            return None
        return next((choice for choice in chosen.values() if choice.family == family.id), None)

    def candidates(self, need: Need, chosen: ChosenCandidates) -> Iterator[Candidate]:
        """Yield a need's candidates, best first.

        The order is: the real file from this machine, an alias from the toolkit in use, a package
        that has yet to be unpacked or downloaded, a file that the distribution has since updated,
        and any other alias.
        """
        if need.is_library_data:
            yield from self._find_library_data(need)
            return
        if leader := self.find_family_leader(need, chosen):
            for candidate in self._find_in_same_source(leader, need):
                if need.scope != SearchScope.DISK or not self._is_guessed_alias(candidate):
                    yield candidate
            return

        aliases = []
        outdated = []
        for candidate in self._iter_local_candidates(need, chosen):
            if self._is_guessed_alias(candidate):
                aliases.append(candidate)
            elif self._should_be_updated(candidate, need):
                outdated.append(candidate)
            else:
                yield candidate
        if need.scope == SearchScope.DISK:
            return

        near_aliases = [alias for alias in aliases if _is_from_chosen_toolkit(alias, chosen)]
        yield from near_aliases
        if need.scope == SearchScope.ANYWHERE:
            archives = [each for each in self.providers if each.rank == Rank.DISCOVERED_ARCHIVE]
            yield from self._find_usable_candidates(need, archives)
            yield from self._iter_download_candidates(need, chosen)
            yield from outdated
            yield from (alias for alias in aliases if alias not in near_aliases)

    def _find_library_data(self, need: Need) -> list[Candidate]:
        """Return the data file that came with the library that looks for it, if no pin objects."""
        usable = []
        for candidate in self._library_data.offer(need):
            candidate = replace(candidate, objection=self.rules.check_pin(candidate))
            self.seen_candidates.setdefault(need.name, {})[candidate] = None
            if not candidate.objection:
                usable.append(candidate)
        return usable

    def _should_be_updated(self, candidate: Candidate, need: Need) -> bool:
        """Say whether a file is to give way to the distribution's newer one, if that can be had."""
        if need.scope == SearchScope.ALREADY_SEARCHED or not candidate.package:
            return False
        return self.is_outdated(candidate.package)

    def check_fit(self, candidate: Candidate, need: Need) -> Objection | None:
        if objection := self.rules.check_linked_symbols(candidate, need.linked_by):
            return objection
        return (
            None if candidate.rank in _CHOSEN_BEFORE else self.rules.check_alias_symbols(candidate)
        )

    def check_conflict(self, candidate: Candidate, other: Candidate) -> Objection | None:
        return self.rules.check_conflict(candidate, other)

    def list_dependencies(self, candidate: Candidate, need: Need) -> list[Need]:
        loader, knowledge = self.rules.loader, self.rules.knowledge
        family = knowledge.family_of(candidate.name)
        if candidate.is_on_default_path or need.is_library_data:
            return []
        if need.kind != "library":
            beside = () if family.is_part(candidate.name) else candidate.parts
            parts = [
                Need(name, False, kind=need.kind, scope=SearchScope.ALREADY_SEARCHED)
                for name in beside
            ]
            return [self.add_version_constraints(part) for part in parts]
        # What a package is only expected to link does not hold it back. Its files will tell.
        linked_by = () if candidate.is_packed else (candidate.file,)
        needs = [
            Need(name, bool(linked_by), "linked", linked_by, scope=need.scope)
            for name in candidate.needed
            if not loader.search.is_built_in(name) and knowledge.family_of(name).kind != "driver"
        ]
        if not candidate.is_packed:
            sublibraries = family.required_sublibraries(candidate.alias_of or candidate.name)
            needs += [Need(name, scope=need.scope) for name in sublibraries]
            needs += self._library_data.list_needs(candidate, knowledge)
        if not family.is_part(candidate.name):
            needs += [
                Need(name, False, scope=SearchScope.ALREADY_SEARCHED)
                for name in self._find_extra_sublibraries(candidate)
            ]
            needs += self._known_dependency_needs(candidate, need.scope)
        return [self.add_version_constraints(item, candidate) for item in needs]

    def add_version_constraints(self, need: Need, user: Candidate | None = None) -> Need:
        """With what the consumer, and the file that links it, ask of its version."""
        consumer, knowledge = self.rules.consumer, self.rules.knowledge
        family = knowledge.family_of(need.name)
        toolkit = consumer.toolkit_for(family)
        if user and need.linked_by and knowledge.family_of(user.name).stack == family.stack:
            toolkit = max(toolkit, user.toolkit)
        name = self.spellings.setdefault(self.rules.loader.search.name_key(need.name), need.name)
        least = consumer.minimums.get(family.id, ())
        return with_fields(need, name=name, owner=consumer.name, toolkit=toolkit, minimum=least)

    def get_offers(self, need: Need, provider: Provider) -> list[Candidate]:
        """Judged, and with those that have an objection, so that they can be explained."""
        key = (
            provider,
            need.name,
            need.toolkit,
            need.scope == SearchScope.ALREADY_SEARCHED,
            need.accepts_any_version,
        )
        if key not in self._offers:
            found = list(provider.offer(need))
            if (actual := self.rules.user_aliases.get(need.name)) and provider.rank != Rank.RUNTIME:
                found += self._apply_user_alias(
                    provider.offer(with_fields(need, name=actual)), need
                )
            self._offers[key] = [
                self._judge_candidate(c, need) for c in found if isinstance(c, Candidate)
            ]
            self.seen_candidates.setdefault(need.name, {}).update(dict.fromkeys(self._offers[key]))
            misses = (item for item in found if isinstance(item, Objection))
            self.provider_objections.setdefault(need.name, {}).update(dict.fromkeys(misses))
        return self._offers[key]

    def _judge_candidate(self, candidate: Candidate, need: Need) -> Candidate:
        candidate = replace(candidate, kind=need.kind)
        if candidate.rank != Rank.RUNTIME:  # The loader's word is enough for those.
            candidate = self.rules.judge(candidate, any_version=need.accepts_any_version)
        objection = candidate.objection or self.ruled_out.get(candidate.rejection_key)
        return replace(candidate, objection=objection)

    def _apply_user_alias(
        self, found: Iterable[Candidate | Objection], need: Need
    ) -> list[Candidate]:
        family = self.rules.knowledge.family_of(need.name).id
        files = (c for c in found if isinstance(c, Candidate) and not c.is_packed)
        renamed = (replace(candidate, name=need.name, family=family) for candidate in files)
        return list(filter(self.rules.is_user_alias, renamed))

    def _find_usable_candidates(self, need: Need, providers: Iterable[Provider]) -> list[Candidate]:
        found = (c for provider in providers for c in self.get_offers(need, provider))
        return [candidate for candidate in dict.fromkeys(found) if not candidate.objection]

    def _iter_local_candidates(self, need: Need, chosen: ChosenCandidates) -> Iterator[Candidate]:
        rules, in_use = self.rules, {choice.source for choice in chosen.values()}
        is_system = rules.knowledge.family_of(need.name).kind == "system"

        def order(c: Candidate) -> tuple[object, ...]:
            return (
                c.is_packed,
                not rules.is_user_alias(c),
                c.source not in in_use,
                local_sort_key(c, rules),
            )

        for rank, providers in groupby(self.providers, key=lambda provider: provider.rank):
            if rank <= (Rank.RUNTIME if is_system else Rank.HOME):
                yield from sorted(self._find_usable_candidates(need, providers), key=order)

    def _iter_download_candidates(
        self, need: Need, chosen: ChosenCandidates
    ) -> Iterator[Candidate]:
        """Those that come anyway, then the safest. No index is asked while one is ideal."""
        rules = self.rules
        family = rules.knowledge.family_of(need.name)
        coming = [c for c in (*self.planned_downloads, *chosen.values()) if c.form == "download"]
        for other in {c.source: c for c in coming}.values():
            is_too_old = need.kind != "data" and other.toolkit < need.toolkit[: len(other.toolkit)]
            if family.id in rules.knowledge.families_in_package(other.package_name):
                yield from () if is_too_old else self._find_in_same_source(other, need)
        # A version that the build pins sets the release for the rest of its toolkit.
        pinned = [c for c in coming if c.family in rules.consumer.declared]
        peers = [
            c.toolkit for c in pinned if rules.knowledge.family_of(c.name).stack == family.stack
        ]
        in_use = max([need.toolkit, *(its for its in peers if its[:1] == need.toolkit[:1])])
        found: list[Candidate] = []
        remote = [provider for provider in self.providers if provider.rank == Rank.DOWNLOAD]
        for provider in remote:
            found += self._find_usable_candidates(need, [provider])
            if provider is remote[-1] or any(is_ideal_download(c, need, rules) for c in found):
                yield from sorted(found, key=lambda c: download_sort_key(c, need, rules, in_use))
                found = []

    def _find_in_same_source(self, other: Candidate, need: Need) -> list[Candidate]:
        for provider in (provider for provider in self.providers if provider.rank == other.rank):
            found = [c for c in self.get_offers(need, provider) if c.source == other.source]
            if found:
                return [candidate for candidate in found if not candidate.objection]
        return []

    def _is_guessed_alias(self, candidate: Candidate) -> bool:
        """Say whether it is an alias that neither the user, a bundle nor the last fix has chosen."""
        is_chosen = candidate.rank in _CHOSEN_BEFORE or self.rules.is_user_alias(candidate)
        return bool(candidate.alias_of) and not is_chosen

    def _find_extra_sublibraries(self, main: Candidate) -> list[str]:
        """Sub-libraries that a later release added, or whose names vary."""
        major = library_major_version(main.alias_of or main.name)
        parts = [name for name in main.parts if _has_same_major(library_major_version(name), major)]
        # It is asked for by its shortest name: `.so.9`, `.so.11.8`, or TensorRT's `.so.10.9.0`.
        return [n for n in parts if not any(n.startswith(f"{other}.") for other in parts)]

    def _known_dependency_needs(self, candidate: Candidate, reach: SearchScope) -> list[Need]:
        """What a file opens by name and, while it is packed, what it is known to link."""
        knowledge, system = self.rules.knowledge, self.rules.loader.target.platform.system
        family = knowledge.family_of(candidate.name)
        version = self.rules.consumer.toolkit_for(family)
        version += (999,) if len(version) == 1 else ()  # As with a download: the newest minor.
        return [
            Need(name, use.required, kind=knowledge.families[use.family].need_kind, scope=reach)
            for use in family.dependencies_for_toolkit(version)
            if use.opened or candidate.is_packed
            for name in knowledge.library_names(use.family, version, system)
        ]


def _is_from_chosen_toolkit(alias: Candidate, chosen: ChosenCandidates) -> bool:
    """Whether it is from the toolkit that the other files are from."""
    files = [choice for choice in chosen.values() if not choice.is_packed]
    if len(alias.toolkit) > 1 and any(choice.toolkit == alias.toolkit for choice in files):
        return True
    beside = None if Store.root_containing(alias.file) else collection_root(alias.path)
    return any(collection_root(choice.path) == beside for choice in files)


def _has_same_major(one: Version, other: Version) -> bool:
    """Windows names join the minor to the major: `nvrtc64_112_0`, `nvrtc-builtins64_118`."""
    return format_version(one)[:2] == format_version(other)[:2]
