"""`why`: who wants a name, the places tried in order, and each candidate with its fate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from libshim.commands.check import Outcome, diagnose
from libshim.commands.planning import cases_of, on_this_machine, with_expected
from libshim.commands.request import Request
from libshim.commands.survey import take_survey
from libshim.loader.answer import Answer
from libshim.model.errors import InputError
from libshim.model.names import is_meant_by
from libshim.model.plan import Candidate
from libshim.model.report import IN_ARCHIVE
from libshim.model.words import listed


@dataclass(frozen=True)
class Tried:
    path: str
    via: str
    outcome: str


@dataclass(frozen=True)
class Judged:
    path: str
    origin: str
    chosen: bool
    reason: str


@dataclass(frozen=True)
class Story:
    """For one consumer."""

    title: str
    answer: Answer
    tried: tuple[Tried, ...]
    candidates: tuple[Judged, ...]


def why(name: str, request: Request) -> tuple[Outcome, list[Story]]:
    survey = take_survey(request, about=name)
    matches = {consumer: _matching(name, answers) for consumer, answers in survey.answers.items()}
    supply = with_expected(survey, on_this_machine(survey))
    cases = [replace(c, explained=matches[c.rules.consumer.name]) for c in cases_of(survey)]
    plan, stories = supply.plan(cases), []
    for part in plan.parts:
        for match in matches[part.consumer]:
            answer = survey.answers[part.consumer][match]
            tried = (Tried(str(a.place.path), a.place.via, a.outcome) for a in answer.tried)
            choice = part.choices.get(match, answer.candidate if answer.status == "ok" else None)
            judged = _judged(part.considered.get(match, ()), choice)
            stories.append(Story(part.title, answer, tuple(tried), tuple(judged)))
    if not stories:
        every = (answer for answers in survey.answers.values() for answer in answers.values())
        known = [a.need.name for a in every if a.family.kind not in ("general", "system")]
        hint = f"ask about one of {listed(known, most=12)}." if known else "run `libshim check`."
        message = f"nothing in `{survey.target.path}` asks for `{name}` without bringing a copy"
        raise InputError("unknown-name", message, hint=hint)
    outcome = diagnose(survey, plan, supply)
    names, report = {story.answer.need.name for story in stories}, outcome.report
    report = replace(
        report,
        needs=tuple(need for need in report.needs if need.name in names),
        findings=tuple(finding for finding in report.findings if names & set(finding.names)),
    )
    return replace(outcome, report=report), stories


def _matching(name: str, answers: Mapping[str, Answer]) -> list[str]:
    """`libcudnn.so.8`, or just `libcudnn` or `cudnn`."""
    word = name.lower()
    tests = (
        lambda known: known.lower() == word,
        lambda known: is_meant_by(word, known),
        lambda known: answers[known].family.id == word,
    )
    for test in tests:
        if matches := [known for known in answers if test(known)]:
            return matches
    return []


def _judged(considered: Sequence[Candidate], choice: Candidate | None) -> Iterator[Judged]:
    winner = choice.file if choice and not choice.is_packed else None
    if choice and choice.form == "archive":
        yield Judged(str(choice.path), IN_ARCHIVE, True, "would be unpacked")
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
        yield Judged(str(candidate.path), candidate.origin, candidate.file == winner, reason)
