"""What the resolver is given: a case for each consumer, and the providers to draw on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.commands.survey import TargetState
from libshim.diagnosis.driver import CUDA, hardware_findings
from libshim.model.errors import LibshimError
from libshim.model.findings import Finding
from libshim.model.need import Consumer
from libshim.model.package import Download, Mirrors
from libshim.model.plan import Candidate, Objection, Plan, Rank
from libshim.model.platform import Platform
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.needs.named import is_forgotten
from libshim.providers import Provider
from libshim.providers.expected_downloads import ExpectedDownloadProvider
from libshim.providers.local_search import LocalSearch
from libshim.providers.walk import SearchGap
from libshim.resolve import ConsumerCase, resolve
from libshim.resolve.assessment import assess_needs, is_unfixable
from libshim.resolve.consumer_problem import RuledOut
from libshim.resolve.retention import EarlierFix
from libshim.shims.installed import Shim

THOROUGH_WALK, QUICK_WALK = 5, 0.4  # Seconds for the home folder.


@dataclass(frozen=True)
class RepairState:
    """Where files can come from, and what has become of the attempts so far."""

    providers: Sequence[Provider]
    cut_short: Sequence[SearchGap]  # It grows as the providers search.
    ruled_out: RuledOut = field(default_factory=dict)
    fetched: Sequence[Download] = ()
    forgone: str | None = None  # If downloads were given up, the hint for one that would help.
    setback: LibshimError | None = None  # A failure that cost only something optional.
    may_update: bool = True
    unmet_before_updates: set[str] | None = None
    # By consumer: the files that are no good for it, and why it is left as it is.
    refuted: Mapping[str, Mapping[Candidate, Objection]] = field(default_factory=dict)
    held: Mapping[str, Finding] = field(default_factory=dict)

    def plan(self, cases: Sequence[ConsumerCase]) -> Plan:
        def as_it_stands(case: ConsumerCase) -> ConsumerCase:
            name = case.rules.consumer.name
            refuted = {file.rejection_key: why for file, why in self.refuted.get(name, {}).items()}
            return replace(case, ruled_out=refuted, is_skipped=name in self.held)

        return resolve(list(map(as_it_stands, cases)), self.providers, self.ruled_out)

    def holding(self, consumers: Iterable[str], why: Finding) -> "RepairState":
        return replace(self, held={**self.held, **dict.fromkeys(consumers, why)})

    def without(self, candidates: Sequence[Candidate], why: Objection) -> "RepairState":
        keys = [candidate.rejection_key for candidate in candidates]
        return replace(self, ruled_out={**self.ruled_out, **dict.fromkeys(keys, why)})

    def offline(self, hint: str) -> "RepairState":
        providers = [provider for provider in self.providers if provider.rank != Rank.DOWNLOAD]
        return replace(self, providers=providers, forgone=hint)


def local_providers(survey: TargetState, home_seconds: float = THOROUGH_WALK) -> RepairState:
    machine = LocalSearch(survey.provenance, survey.request.host, survey.store)
    given, every = survey.request.options().search, survey.options.search
    providers = machine.create_providers(
        named=[Path(path) for path in given],
        remembered=[Path(path) for path in every if path not in given],
        configured=survey.settings.search,
        home_seconds=home_seconds,
    )
    return RepairState(providers, machine.search_gaps)


def with_expected(survey: TargetState, supply: RepairState) -> RepairState:
    """It also counts on the downloads that the manifests promise, with no network."""
    return replace(supply, providers=[*supply.providers, ExpectedDownloadProvider(survey.loader)])


def with_indexes(
    survey: TargetState, supply: RepairState, progress: Progress = NULL_PROGRESS
) -> RepairState:
    """The distribution comes before conda's channels, except in a conda environment."""
    from libshim.net.conda_contents import CondaPackageContents
    from libshim.net.distributions import find_package_managers
    from libshim.providers.conda_search import CondaSearchProvider
    from libshim.providers.distribution import DistroProvider
    from libshim.providers.indexes import create_index_providers

    host, settings, target = survey.request.host, survey.settings, survey.target
    mirrors = Mirrors(settings.conda_channels, settings.python_indexes)
    wheels, rows = create_index_providers(survey.loader, host, mirrors, survey.limits.glibc)
    conda = [
        rows,
        CondaSearchProvider(
            rows, CondaPackageContents(rows.reader, host.cache_directory / "contents")
        ),
    ]
    is_usable = settings.distribution and target.platform == Platform("linux", host.machine)
    found = find_package_managers(host) if is_usable and host.system == "linux" else []
    own = [DistroProvider(manager, survey.loader, progress) for manager in found]
    general = [*conda, *own] if target.kind == "conda" else [*own, *conda]
    return replace(supply, providers=[*supply.providers, wheels, *general])


def build_cases(survey: TargetState, *, is_thorough: bool = True) -> list[ConsumerCase]:
    """One that is not thorough only has to say what could be done, and to be quick."""
    kept, cases = survey.shim.linked_files() if survey.shim else {}, []
    for consumer in (consumer for consumer in survey.census.consumers if not consumer.cpu_only):
        rules = replace(survey.rules(consumer), is_thorough=is_thorough)
        files = {
            name: file
            for name, file in kept.get(consumer.name, {}).items()
            if not is_forgotten(f"{consumer.name}:{name}", survey.request.forget)
        }
        case = ConsumerCase(
            rules,
            answers=assess_needs(rules, survey.loader)
            if survey.shim
            else survey.answers[consumer.name],
            previous_links=files,
            earlier_fix=_earlier_fix(survey.shim, consumer, files),
            features=survey.options.features,
            has_search_paths=bool(survey.request.search),
            may_download=not is_hopeless(survey, consumer),
        )
        cases.append(case)
    return cases


def _earlier_fix(shim: Shim | None, consumer: Consumer, files: Mapping[str, Path]) -> EarlierFix:
    section = shim.find_section(consumer.name) if shim else None
    if not (shim and section) or shim.is_from_other_machine:
        return EarlierFix()
    dependencies = {group.id for group in section.groups if group.is_dependency}
    requested = {Path(link.path).name for link in section.links if link.group not in dependencies}
    return EarlierFix(files, frozenset(requested & files.keys()), shim.is_same_build(section))


def is_hopeless(survey: TargetState, consumer: Consumer) -> bool:
    """The driver, the GPU, glibc or its own damage rules it out, whatever is fetched."""
    if CUDA in consumer.built_with:
        hardware = hardware_findings(survey.driver, consumer, survey.target.platform, ())
        if any(finding.severity == "error" for finding in (*survey.driver.problems, *hardware)):
            return True
    return any(is_unfixable(answer, consumer) for answer in survey.answers[consumer.name].values())
