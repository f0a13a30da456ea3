"""Brings the packages that a plan takes files from into the store."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from libshim.model.errors import LibshimError
from libshim.model.package import Download
from libshim.model.plan import Candidate, ConsumerPlan, Objection, Plan, Rank
from libshim.repair.checks.lookups import reject_after_download_error
from libshim.repair.feedback import (
    Feedback,
    RejectedDownloads,
    RejectedFiles,
    RejectedOffers,
    Rejection,
)
from libshim.repair.state import RepairState
from libshim.store import StoreEntry

# A fetched package is rejected, and its real files are offered in its place. So no package is
# fetched twice, whatever those turn out to be.
_ALREADY_FETCHED = Objection("missing-library", "was unpacked, and holds no file that fits")


def list_downloads(plan: Plan, state: RepairState) -> list[Download]:
    """Return the packages to download for a plan, each with the files to take from it."""
    downloads: dict[str, Download] = {}
    for choices in _group_by_source(plan.choices_with_form("download")):
        for download in _downloads_for(choices[0], state):
            patterns = dict(download.families)
            if not patterns:
                patterns = dict(_patterns_to_take(download.package.name, choices, plan, state))
            # It may be chosen for one library, and come along with another.
            filename = str(download.package.filename)
            earlier = downloads.get(filename, download)
            for family, taken in earlier.families.items():
                patterns[family] = tuple(dict.fromkeys((*patterns.get(family, ()), *taken)))
            # One that is to be installed whole has no address, and is not fetched again with one.
            url = download.url if earlier.url else ""
            downloads[filename] = replace(download, families=patterns, url=url)
    return [downloads[filename] for filename in sorted(downloads)]


def list_helper_downloads(plan: Plan, state: RepairState) -> list[Download]:
    """Return the packages to download for a plan's programs, less those in another prefix."""
    downloads: list[Download] = []
    for helper_plan in plan.helper_plans:
        downloads += helper_plan.downloads
    return state.target_state.store.without_stored_archives(dict.fromkeys(downloads))


def install_helpers(plan: Plan, state: RepairState) -> Feedback | None:
    """Install the packages of the driver, and then of each program, that a plan downloads.

    If the driver's does not suit this node, nothing more is worth fetching for this plan.
    """
    by_name = {each.name: each for each in plan.helper_plans if each.downloads}
    for helper_plan in by_name.values():
        downloads = state.target_state.store.without_stored_archives(helper_plan.downloads)
        is_suitable = True
        if helper_plan.is_for_driver:
            is_suitable = state.drivers.install(helper_plan, state.target_state)
        else:
            state.helpers.install(helper_plan, state.target_state)
        state.fetched += downloads
        if not is_suitable:
            return Feedback()
    return None


def download_packages(plan: Plan, downloads: Sequence[Download], state: RepairState) -> Feedback:
    """Download a plan's packages. A failure rejects a consumer that requires a download."""
    try:
        return Feedback([_download(plan, downloads, state)])
    except LibshimError as error:
        waiting = [each for each in plan.consumer_plans if each.needs_a_download]
        if not waiting:  # It was an extra, and the rest is worth linking.
            return Feedback([RejectedDownloads(error.hint, error)])
        if _downloads_for_an_offer(plan, state):  # That one may be the package that failed.
            return Feedback([RejectedOffers(error)])
        if len(waiting) == 1:
            return Feedback([reject_after_download_error(waiting[0], error, plan, state)])
    return _download_for_each(waiting, plan, state)


def unpack_archives(plan: Plan, state: RepairState) -> Feedback:
    """Unpack the archives on this machine that a plan takes files from."""
    store = state.target_state.store
    system = state.target_state.target.platform.system
    progress = state.mode.progress
    chosen = list(plan.choices_with_form("archive"))
    for choices in _group_by_source(chosen):
        archive = choices[0]
        assert archive.package
        patterns = _patterns_to_take(archive.package.name, choices, plan, state)
        try:
            entries = store.unpack(archive.path, archive.package, patterns, system, progress)
        except LibshimError as error:
            if archive.rank == Rank.SEARCH_OPTION or error.exit_status == 1:
                raise
            progress.note(f"Passing over an archive: {error}")  # Nobody asked for it.
            continue
        state.add_store_entries(entries, min(archive.rank, Rank.DISK), archive.origin)
    return Feedback([RejectedFiles(chosen, _ALREADY_FETCHED)])


def _downloads_for_an_offer(plan: Plan, state: RepairState) -> bool:
    """Say whether a plan downloads a package for a need that is only offered."""
    if not state.takes_offers:
        return False
    for consumer_plan in plan.consumer_plans:
        for answer in state.target_state.answers[consumer_plan.consumer].values():
            choices = filter(None, map(consumer_plan.choices.get, answer.need.names))
            is_download = any(choice.form == "download" for choice in choices)
            if is_download and answer.need.is_offered and not answer.need.required:
                return True
    return False


def _download_for_each(waiting: Sequence[ConsumerPlan], plan: Plan, state: RepairState) -> Feedback:
    """Download for one consumer at a time, to see whose package failed.

    What has already arrived is in the store, and is not fetched again.
    """
    rejections: list[Rejection] = []
    failed: list[str] = []
    for consumer_plan in waiting:
        own_plan = Plan((consumer_plan,))
        try:
            rejections.append(_download(own_plan, list_downloads(own_plan, state), state))
        except LibshimError as error:
            rejections.append(
                reject_after_download_error(consumer_plan, error, plan, state, failed)
            )
            failed.append(consumer_plan.consumer)
    return Feedback(rejections)


def _download(plan: Plan, downloads: Sequence[Download], state: RepairState) -> RejectedFiles:
    """Download packages into the store, and return the rejection of the plan's packed choices."""
    from libshim.net.clients.settings import host_with_target_activated
    from libshim.net.session import Network

    target = state.target_state.target
    store = state.target_state.store
    network = Network(host_with_target_activated(target, state.target_state.request.host))
    entries: list[StoreEntry] = []
    for provider in state.providers:
        entries += provider.fetch(downloads, store)
    with_address = [download for download in downloads if download.url]
    entries += store.fetch(with_address, target.platform.system, network, state.mode.progress)
    state.add_store_entries(entries, Rank.DISK, "a download")
    state.fetched += downloads
    return RejectedFiles(list(plan.choices_with_form("download")), _ALREADY_FETCHED)


def _downloads_for(choice: Candidate, state: RepairState) -> list[Download]:
    """Return a choice's package and those that come with it, from the provider that offered it."""
    return next(filter(None, (provider.downloads_for(choice) for provider in state.providers)))


def _group_by_source(choices: Iterable[Candidate]) -> Iterable[list[Candidate]]:
    """Return the choices in groups, one for each package."""
    groups: dict[str, list[Candidate]] = {}
    for choice in choices:
        groups.setdefault(choice.source, []).append(choice)
    return groups.values()


def _patterns_to_take(
    package: str, choices: Sequence[Candidate], plan: Plan, state: RepairState
) -> dict[str, tuple[str, ...]]:
    """Return the file patterns of the chosen families, and of any unmet need in that package.

    A library's patterns include those of the data files that it looks for.
    """
    knowledge = state.target_state.loader.knowledge
    system = state.target_state.target.platform.system
    in_package = knowledge.families_in_package(package)
    names = [choice.name for choice in choices]
    for consumer_plan in plan.consumer_plans:
        unmet = consumer_plan.unmet_needs
        names += [name for name in unmet if knowledge.family_of(name).id in in_package]

    patterns: dict[str, tuple[str, ...]] = {}
    for name in names:
        family = knowledge.family_of(name)
        patterns.setdefault(family.id, family.archive_patterns(system))
        for row in knowledge.data.rows_for(name):
            patterns[family.id] += row.files
    return patterns
