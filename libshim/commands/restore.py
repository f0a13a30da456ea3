"""`fix --from`: an ordinary fix with no network, in which a bundle's files are the last fix's."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from libshim.commands.check import Outcome, check_state
from libshim.commands.fix import repair
from libshim.commands.planning import build_cases, local_providers
from libshim.commands.request import Request
from libshim.commands.survey import TargetState, held_survey, read_target_state
from libshim.host.folders import real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.plan import Candidate, ConsumerPlan, Plan, Rank
from libshim.model.progress import Progress
from libshim.model.report import ARCHIVE_ORIGIN, PlannedLink
from libshim.shims.bundles.container import Bundle, make_file_record, open_bundle
from libshim.shims.bundles.manifest import BundledLibrary, BundledPackage
from libshim.store import StreamedFile


def restore(request: Request, file: str, *, dry_run: bool, progress: Progress) -> Outcome:
    if request.search or request.aliases:
        raise InputError(
            "bad-usage",
            "`--from` takes every file from the bundle, so `--search` and `--alias` do not apply",
            hint="run `libshim fix --from FILE` first, then `libshim fix` with those flags.",
        )
    with open_bundle(request.host.absolute_path(file), request.knowledge) as bundle:
        options = bundle.manifest.options
        request = replace(
            request,
            features=(*options.features, *request.features),
            needs=(*options.needs, *request.needs),
            aliases=tuple(f"{wanted}={actual}" for wanted, actual in options.aliases.items()),
        )
        restoration = _Restoration(bundle, progress)
        if dry_run:
            return restoration.rehearse(read_target_state(request))
        with held_survey(request, progress) as survey:
            kept = restoration.receive(survey)
            cases = [
                replace(c, previous_links=kept.get(c.rules.consumer.name, c.previous_links))
                for c in build_cases(survey)
            ]
            supply = local_providers(survey).offline(f"`{request.as_fix_command()}` downloads it.")
            return repair(survey, cases, supply, progress, review=restoration.review)


@dataclass
class _Restoration:
    bundle: Bundle
    progress: Progress
    _stored: dict[str, dict[BundledLibrary, Path]] = field(default_factory=dict)  # By consumer.

    def rehearse(self, survey: TargetState) -> Outcome:
        self._check(survey)
        links = [
            PlannedLink(
                library.name, str(self.bundle.path), ARCHIVE_ORIGIN, None, (build.consumer,)
            )
            for build in self.bundle.manifest.builds
            for batch in build.parts
            for library in batch.libraries
        ]
        outcome = check_state(survey)
        return replace(outcome, report=replace(outcome.report, links=tuple(links)))

    def receive(self, survey: TargetState) -> dict[str, dict[str, Path]]:
        """Puts the files in the store, and gives their places by consumer and name."""
        self._check(survey)
        for build in self.bundle.manifest.builds:
            stored = self._stored.setdefault(build.consumer, {})
            for batch in build.parts:
                paths = self._receive(survey, batch)
                for library in batch.libraries:
                    stored[library] = path = real_path(paths[library.file.name])
                    survey.provenance.register_release(
                        path, batch.package, library.version, library.toolkit
                    )
        return {
            consumer: {library.name: path for library, path in stored.items()}
            for consumer, stored in self._stored.items()
        }

    def review(self, plan: Plan) -> Plan:
        return Plan(tuple(map(self._reviewed, plan.consumer_plans)))

    def _check(self, survey: TargetState) -> None:
        manifest, target = self.bundle.manifest, survey.target
        if (manifest.system, manifest.machine) != (target.platform.system, target.platform.machine):
            theirs = f"{manifest.system.title()} on {manifest.machine}"
            ours = f"{target.platform.system.title()} on {target.platform.machine}"
            raise self._misfit(survey, f"it is for {theirs}, and this is {ours}")
        consumers = {consumer.name: consumer for consumer in survey.census.consumers}
        for build in manifest.builds:
            consumer = consumers.get(build.consumer)
            if not consumer or consumer.title != build.title:
                here = consumer.title if consumer else f"no `{build.consumer}`"
                raise self._misfit(survey, f"it is for {build.title}, and here is {here}")
            for file in build.evidence:
                path = consumer.location.parent / file.name
                if not os.path.isfile(path) or make_file_record(path, file.name) != file:
                    raise self._misfit(survey, f"it is for another build of {build.title}")
        self.bundle.verify(self.progress)

    def _misfit(self, survey: TargetState, cause: str) -> InputError:
        return InputError(
            "wrong-bundle",
            f"the bundle `{self.bundle.path}` does not fit `{survey.target.path}`",
            cause=cause,
            hint="export one from an environment with the same packages, or run "
            f"`{survey.request.as_fix_command()}` without `--from`.",
        )

    def _receive(self, survey: TargetState, batch: BundledPackage) -> dict[str, Path]:
        files = dict.fromkeys([*(library.file for library in batch.libraries), *batch.data])
        arrivals = [
            StreamedFile(f.name, f.size, f.sha256, self.bundle.read_chunks(f)) for f in files
        ]
        licence = b"".join(self.bundle.read_chunks(batch.licence)) if batch.licence else b""
        entry = survey.store.add_streamed_files(
            batch.family, arrivals, batch.package, licence, self.progress
        )
        return entry.paths_by_name

    def _reviewed(self, part: ConsumerPlan) -> ConsumerPlan:
        stored = self._stored.get(part.consumer, {})
        passed_over = [
            library
            for library, path in stored.items()
            if not _is_as_good(part.choices.get(library.name), library, path)
        ]
        causes = [
            f"`{candidate.name}` {candidate.objection.text}"
            for library in passed_over
            for candidate in part.considered_candidates.get(library.name, ())
            if candidate.file == stored[library] and candidate.objection
        ]
        causes += [
            f"`{rival.name}` has to be `{rival.file}`, from {rival.origin}"
            for library in passed_over
            if (rival := part.choices.get(library.name)) and not rival.is_packed
        ]
        if causes:  # With none, nothing here asks for those files.
            raise LibshimError(
                "wrong-bundle",
                f"the bundle `{self.bundle.path}` cannot be used here",
                cause=causes[0],
                hint="the environment is as it was. Export a bundle on a machine like this one, "
                "or run `libshim fix` without `--from`.",
            )
        origin, ours = f"the bundle `{self.bundle.path.name}`", set(stored.values())
        links = {
            name: msgspec.structs.replace(link, origin=origin)
            for name, link in part.links.items()
            if link.file in ours
        }
        return msgspec.structs.replace(part, links={**part.links, **links})


def _is_as_good(choice: Candidate | None, library: BundledLibrary, path: Path) -> bool:
    """This machine's own runtime may stand in, and so may the same bytes in another place."""
    return (
        choice is not None
        and not choice.is_packed
        and (
            choice.file == path
            or choice.rank == Rank.RUNTIME
            or make_file_record(choice.file, library.file.name) == library.file
        )
    )
