"""Brings the packages that a plan takes files from into the store."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.commands.planning import RepairState
from libshim.commands.survey import TargetState
from libshim.host.folders import real_path
from libshim.host.mounts import MountTable
from libshim.model.errors import LibshimError
from libshim.model.findings import Finding
from libshim.model.package import Download
from libshim.model.plan import Candidate, ConsumerPlan, Objection, Plan, Rank
from libshim.model.progress import Progress
from libshim.providers.copy_policy import CopyPolicy, is_in_generation
from libshim.providers.stored import create_store_provider
from libshim.shims.placement import Placement
from libshim.store import StoreEntry

# So that no package is brought twice, whatever its files turn out to be.
_BROUGHT = Objection("missing-library", "was unpacked, and holds no file that fits")
_OUTDATED = Objection("wrong-version", "has been updated by the distribution")


def downloads_of(plan: Plan, survey: TargetState, supply: RepairState) -> list[Download]:
    downloads: dict[str, Download] = {}
    for chosen in _by_source(plan.choices_with_form("download")):
        for download in next(filter(None, (p.downloads_for(chosen[0]) for p in supply.providers))):
            held = survey.loader.knowledge.families_in_package(download.package.name)
            wanted = dict(download.families or _to_take(chosen, held, plan, survey))
            filename = str(download.package.filename)
            # It may be chosen for one library, and come along with another.
            for key, patterns in downloads.get(filename, download).families.items():
                wanted[key] = tuple(dict.fromkeys((*wanted.get(key, ()), *patterns)))
            downloads[filename] = replace(download, families=wanted)
    return [downloads[filename] for filename in sorted(downloads)]


def with_updates(plan: Plan, supply: RepairState) -> RepairState | None:
    """The store gets no security updates, so a distribution's package gives way to its successor.
    If that leaves a need unmet, the old ones come back. None if the supply is as it should be."""
    unmet = {
        name
        for part in plan.consumer_plans
        for name, required in part.unmet_needs.items()
        if required
    }
    if supply.unmet_before_updates is not None and unmet - supply.unmet_before_updates:
        ruled_out = {key: why for key, why in supply.ruled_out.items() if why != _OUTDATED}
        return replace(supply, ruled_out=ruled_out, unmet_before_updates=None, may_update=False)
    # A link that is kept only for other machines was not chosen, and nothing would replace it.
    parts = plan.consumer_plans if supply.may_update else ()
    links = [link for p in parts for link in p.links.values() if link == p.choices.get(link.name)]
    old = [
        c
        for c in links
        if c.package and any(p.has_replacement_for(c.package) for p in supply.providers)
    ]
    return replace(supply.without(old, _OUTDATED), unmet_before_updates=unmet) if old else None


def after_lookups(plan: Plan, supply: RepairState) -> RepairState | None:
    """Holds a consumer with a required need that an index might have met, had it not failed."""
    for part in (
        p
        for p in plan.consumer_plans
        if any(p.unmet_needs.values()) and p.consumer not in supply.held
    ):
        for name in (
            n for n in part.provider_misses if part.unmet_needs.get(n, n not in part.choices)
        ):
            if failure := lookup_failure(name, part.provider_misses[name]):
                return _going_on_without(part, failure, plan, supply)
    return None


def others_can_be_cured(plan: Plan, but: Collection[ConsumerPlan], supply: RepairState) -> bool:
    others = (p for p in plan.consumer_plans if p not in but and p.consumer not in supply.held)
    return any(part.links or part.needs_a_download for part in others)


def _going_on_without(
    part: ConsumerPlan, error: LibshimError, plan: Plan, supply: RepairState
) -> RepairState:
    """With no other package to go on for, the error ends the command."""
    if not others_can_be_cured(plan, [part], supply):
        raise error
    message = f"Nothing was changed for {part.title}: {error}."
    return supply.holding([part.consumer], Finding("download-failed", "error", message, error.hint))


def lookup_failure(name: str, misses: Iterable[Objection]) -> LibshimError | None:
    if not (causes := [miss.text for miss in misses if miss.code == "download-failed"]):
        return None
    return LibshimError(
        "download-failed",
        f"could not look up `{name}`",
        cause="; ".join(causes),
        hint="check the network and your package sources, and try again. Or copy it to this "
        "machine, and run `libshim fix --search PATH`.",
    )


def download(
    downloads: Sequence[Download],
    plan: Plan,
    survey: TargetState,
    supply: RepairState,
    progress: Progress,
) -> RepairState:
    try:
        return _fetched(downloads, plan, survey, supply, progress)
    except LibshimError as error:
        needy = [part for part in plan.consumer_plans if part.needs_a_download]
        if not needy:  # The rest is worth linking.
            return replace(supply.offline(error.hint), setback=error)
        if len(needy) == 1:
            return _going_on_without(needy[0], error, plan, supply)
    for part in needy:  # To see whose it was. What did arrive is not fetched again.
        own = Plan((part,))
        try:
            supply = _fetched(downloads_of(own, survey, supply), own, survey, supply, progress)
        except LibshimError as error:
            supply = _going_on_without(part, error, plan, supply)
    return supply


def _fetched(
    downloads: Sequence[Download],
    plan: Plan,
    survey: TargetState,
    supply: RepairState,
    progress: Progress,
) -> RepairState:
    from libshim.net.clients.settings import host_with_target_activated
    from libshim.net.session import Network

    network = Network(host_with_target_activated(survey.target, survey.request.host))
    entries = [e for p in supply.providers for e in p.fetch(downloads, survey.store)]
    addressed, system = [d for d in downloads if d.url], survey.target.platform.system
    entries += survey.store.fetch(addressed, system, network, progress)
    supply = _with_entries(supply, survey, entries, Rank.DISK, "a download")
    supply = supply.without(list(plan.choices_with_form("download")), _BROUGHT)
    return replace(supply, fetched=[*supply.fetched, *downloads])


def unpack(plan: Plan, survey: TargetState, supply: RepairState, progress: Progress) -> RepairState:
    for chosen in _by_source(plan.choices_with_form("archive")):
        archive, supply = chosen[0], supply.without(chosen, _BROUGHT)
        assert archive.package
        held = survey.loader.knowledge.families_in_package(archive.package.name)
        wanted, system = _to_take(chosen, held, plan, survey), survey.target.platform.system
        try:
            entries = survey.store.unpack(archive.path, archive.package, wanted, system, progress)
        except LibshimError as error:
            if archive.rank == Rank.SEARCH_OPTION or error.exit_status == 1:
                raise
            progress.note(f"Passing over an archive: {error}")  # Nobody asked for it.
            continue
        supply = _with_entries(
            supply, survey, entries, min(archive.rank, Rank.DISK), archive.origin
        )
    return supply


def rescue(plan: Plan, survey: TargetState, progress: Progress) -> dict[Path, Path]:
    """Puts files that may vanish into the store, and gives each one's new place."""
    mode = survey.options.link_mode
    if survey.target.platform.system == "windows" or mode in ("hardlink", "copy"):
        return {}
    volatility = CopyPolicy(survey.target, survey.request.host)
    may_vanish = is_in_generation if mode == "symlink" else volatility.needs_copy
    rescued: dict[Path, Path] = {}
    for part in plan.consumer_plans:
        by_family: dict[str, list[Candidate]] = {}
        for link in part.links.values():
            if link.rank != Rank.RUNTIME and may_vanish(link.file):
                by_family.setdefault(link.family, []).append(link)
        for family, links in by_family.items():
            files = {link.file.name: link.file for link in links}
            entry = survey.store.adopt_files(family, files, links[0].package, progress)
            rescued |= {file: real_path(entry.directory) / name for name, file in files.items()}
    return rescued


def require_runnable(plan: Plan, survey: TargetState, place: Placement) -> None:
    """On a `noexec` mount links work, and copies do not."""
    mounts, folders = MountTable(survey.request.host), {}
    links = [link for part in plan.consumer_plans for link in part.links.values()]
    if any(plan.choices_with_form("download")) or any(
        not mounts.find_mount(c.file).can_execute for c in links
    ):
        folders[survey.store.directory] = "set `LIBSHIM_STORE` to a folder on another disk."
    if links and survey.options.link_mode in ("copy", "hardlink"):
        folders[place.root] = "run it again with `--link-mode auto`."
    for folder, hint in folders.items():
        if not (mount := mounts.find_mount(folder)).can_execute:
            message = f"no library can be loaded from `{folder}`"
            cause = f"`{mount.point}` is mounted `noexec`"
            raise LibshimError("unusable-path", message, cause=cause, hint=hint)


def _by_source(choices: Iterable[Candidate]) -> Iterable[list[Candidate]]:
    groups: dict[str, list[Candidate]] = {}
    for choice in choices:
        groups.setdefault(choice.source, []).append(choice)
    return groups.values()


def _to_take(
    chosen: Sequence[Candidate], held: Sequence[str], plan: Plan, survey: TargetState
) -> dict[str, tuple[str, ...]]:
    """The chosen families' files, and those of any unmet need that comes free with them."""
    family_of, system = survey.loader.knowledge.family_of, survey.target.platform.system
    free = [
        name
        for part in plan.consumer_plans
        for name in part.unmet_needs
        if family_of(name).id in held
    ]
    families = map(family_of, [*(choice.name for choice in chosen), *free])
    return {family.id: family.file_patterns(system) for family in families}


def _with_entries(
    supply: RepairState, survey: TargetState, entries: Sequence[StoreEntry], rank: Rank, origin: str
) -> RepairState:
    fresh = create_store_provider(rank, survey.provenance, lambda: entries, origin)
    return replace(supply, providers=[fresh, *supply.providers])
