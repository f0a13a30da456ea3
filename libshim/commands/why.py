"""`why`: who wants a name, the places tried in order, and each candidate with its fate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from libshim.loader.need_result import NeedResult
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list
from libshim.model.names import is_name_for_library
from libshim.model.plan import Candidate
from libshim.model.report import ARCHIVE_ORIGIN
from libshim.repair.engine import preview_plan
from libshim.repair.findings import diagnose
from libshim.repair.outcome import Outcome
from libshim.repair.request import Request
from libshim.repair.state import RepairState
from libshim.repair.target_state import read_target_state


@dataclass(frozen=True)
class TriedPath:
    path: str
    via: str
    outcome: str


@dataclass(frozen=True)
class CandidateVerdict:
    path: str
    origin: str
    chosen: bool
    reason: str


@dataclass(frozen=True)
class NeedExplanation:
    """For one consumer."""

    title: str
    answer: NeedResult
    tried: tuple[TriedPath, ...]
    candidates: tuple[CandidateVerdict, ...]


def why(name: str, request: Request) -> tuple[Outcome, list[NeedExplanation]]:
    target_state = read_target_state(request, about=name)
    matches = {
        consumer: _matching_names(name, answers)
        for consumer, answers in target_state.answers.items()
    }
    state = RepairState.for_preview(target_state)
    state.cases = [
        replace(case, names_to_explain=matches[case.rules.consumer.name]) for case in state.cases
    ]
    plan = preview_plan(state)
    stories = []
    for part in plan.consumer_plans:
        for match in matches[part.consumer]:
            answer = target_state.answers[part.consumer][match]
            tried = (TriedPath(str(a.place.path), a.place.via, a.outcome) for a in answer.attempts)
            choice = part.choices.get(match, answer.candidate if answer.status == "ok" else None)
            judged = _candidate_verdicts(part.considered_candidates.get(match, ()), choice)
            stories.append(NeedExplanation(part.title, answer, tuple(tried), tuple(judged)))
    if not stories:
        every = (answer for answers in target_state.answers.values() for answer in answers.values())
        known = [a.need.name for a in every if a.family.kind not in ("general", "system")]
        hint = (
            f"ask about one of {format_name_list(known, most=12)}."
            if known
            else "run `libshim check`."
        )
        message = (
            f"nothing in `{target_state.target.path}` asks for `{name}` without bringing a copy"
        )
        raise InputError("unknown-name", message, hint=hint)
    outcome = diagnose(target_state, plan, state.setbacks)
    names, report = {story.answer.need.name for story in stories}, outcome.report
    report = replace(
        report,
        needs=tuple(need for need in report.needs if need.name in names),
        findings=tuple(finding for finding in report.findings if names & set(finding.names)),
    )
    return replace(outcome, report=report), stories


def _matching_names(name: str, answers: Mapping[str, NeedResult]) -> list[str]:
    """`libcudnn.so.8`, or just `libcudnn` or `cudnn`."""
    word = name.lower()
    tests = (
        lambda known: known.lower() == word,
        lambda known: is_name_for_library(word, known),
        lambda known: answers[known].family.id == word,
    )
    for test in tests:
        if matches := [known for known in answers if test(known)]:
            return matches
    return []


def _candidate_verdicts(
    considered: Sequence[Candidate], choice: Candidate | None
) -> Iterator[CandidateVerdict]:
    winner = choice.file if choice and not choice.is_packed else None
    if choice and choice.form == "archive":
        yield CandidateVerdict(str(choice.path), ARCHIVE_ORIGIN, True, "would be unpacked")
    seen = set()
    for candidate in sorted(considered, key=lambda c: (c != choice, c.rank)):
        if candidate.is_packed or candidate.file in seen:
            continue
        seen.add(candidate.file)
        if candidate.file == winner:
            reason = (
                f"stands in as an alias of `{candidate.alias_of}`" if candidate.alias_of else "fits"
            )
        elif candidate.objection:
            reason = candidate.objection.text
        elif candidate.alias_of:
            reason = "could stand in as an alias, but the real one comes first"
        else:
            reason = "fits, but another comes first" if choice else "fits, but is not asked for"
        yield CandidateVerdict(
            str(candidate.path), candidate.origin, candidate.file == winner, reason
        )
