"""Whether each need is met as things stand: by the loader's standards, then by the rules."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from libshim.host.folders import real_path
from libshim.loader.model import LoadResult
from libshim.loader.need_result import NeedResult
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.loader.trace import SimulatedHook, trace_consumer
from libshim.model.formatting import format_name_list
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, Objection
from libshim.model.versions import format_version
from libshim.providers.provenance import candidate_from_binary
from libshim.resolve.rules import (
    CandidateRules,
    differing_soname,
    missing_symbol_objection,
    releases_differ,
)


def assess_needs(
    rules: CandidateRules, loader: Loader, hook: SimulatedHook | None = None
) -> dict[str, NeedResult]:
    here = _judge_answers(rules, trace_consumer(rules.consumer, loader, hook))
    if not any(answer.place and answer.place.from_shell for answer in here.values()):
        return here
    later = _judge_answers(rules, trace_consumer(rules.consumer, loader.after_login(), hook))
    return {
        name: replace(answer, depends_on_shell=_is_met_only_by_shell(answer, later.get(name)))
        for name, answer in here.items()
    }


def check_links_together(
    links: Mapping[str, Candidate], rules: CandidateRules
) -> dict[Candidate, Objection]:
    """The links that lack a symbol once all of them are loaded. No file shows that by itself,
    since any other in the process may supply it."""
    if rules.consumer.stack or not links:
        return {}
    folder = rules.loader.target.path / "links"  # Only on paper.
    loader = rules.loader.with_folder_first(
        folder, {name: link.file for name, link in links.items()}
    )

    def prepare(process: SimulatedProcess) -> list[LoadResult]:
        process.add_directory(folder)
        return [process.open(str(folder / name)) for name in links]

    return {
        links[name]: Objection(
            "missing-symbol", missing_symbol_objection(lookup.absent_symbols, user.binary.path).text
        )
        for name, answer in trace_consumer(rules.consumer, loader, SimulatedHook(prepare)).items()
        if name in links and (lookup := answer.lookup) and lookup.absent_symbols
        if (user := lookup.requester) and answer.file == links[name].file
    }


def is_working(answers: Mapping[str, NeedResult]) -> bool:
    return all(answer.is_satisfied for answer in answers.values() if answer.need.required)


def is_unfixable(answer: NeedResult, consumer: Consumer) -> bool:
    """A fault in the C library, or in one of the consumer's own files."""
    file, objection, kind = answer.candidate, answer.objection, answer.family.kind
    if not (answer.need.required and file and objection):
        return False
    is_own = kind == "general" and file.path.is_relative_to(consumer.location)
    return kind == "system" or (is_own and objection.code in ("broken-file", "missing-symbol"))


def _is_met_only_by_shell(here: NeedResult, later: NeedResult | None) -> bool:
    from_shell = bool(here.place and here.place.from_shell)
    return here.status == "ok" and from_shell and (later is None or later.status != "ok")


def _judge_answers(
    rules: CandidateRules, traced: Mapping[str, NeedResult]
) -> dict[str, NeedResult]:
    answers = {name: _attach_candidate(rules, answer) for name, answer in traced.items()}
    leaders: dict[str, Candidate] = {}
    for name, answer in answers.items():
        if (file := answer.candidate) and answer.family.kind == "toolkit" and not answer.objection:
            leader = leaders.setdefault(file.family, file)
            if releases_differ(file.version, leader.version):
                theirs = f"`{leader.path}` is {format_version(leader.version)}"
                text = f"is release {format_version(file.version)}, while {theirs}"
                answers[name] = replace(answer, objection=Objection("shadowed-lib", text))
    return answers


def _attach_candidate(rules: CandidateRules, answer: NeedResult) -> NeedResult:
    name, lookup = answer.need.name, answer.lookup
    place = answer.attempts[-1].place if lookup and lookup.is_blocked else answer.place
    if not place:
        return answer
    path = place.path
    if ".." in path.parts:  # As a RUNPATH spells it.
        path = real_path(path.parent) / path.name
    if lookup and lookup.found and lookup.ok and answer.family.kind in ("general", "system"):
        file = candidate_from_binary(
            name, answer.family, path, lookup.found.binary
        )  # The loader's word will do.
        return replace(answer, candidate=msgspec.structs.replace(file, origin=place.via))
    file = rules.provenance.read_candidate(name, path)
    if lookup and lookup.is_exec_stack_refused:
        text = "asks for an executable stack, which glibc 2.41 and later refuse"
        return replace(answer, candidate=file, objection=Objection("executable-stack", text))
    if lookup and lookup.undefined_symbols:
        text = f"uses {format_name_list(lookup.undefined_symbols)}, which no file in the process defines"
        return replace(answer, candidate=file, objection=Objection("missing-symbol", text))
    file = msgspec.structs.replace(
        file, kind=answer.need.kind, origin=place.via, alias_of=differing_soname(file)
    )
    objection = file.objection or rules.find_objection(file)
    if lookup and lookup.requester and not objection:
        absent = lookup.absent_versions or lookup.absent_symbols
        objection = (
            missing_symbol_objection(absent, lookup.requester.binary.path) if absent else None
        )
        if objection and lookup.absent_symbols and answer.family.kind == "general":
            objection = Objection("missing-symbol", objection.text)
    return replace(answer, candidate=file, objection=objection)
