"""Whether each need is met as things stand: by the loader's standards, then by the rules."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from libshim.host.folders import real_path
from libshim.loader.copies import CXX_RUNTIME, find_copies
from libshim.loader.model import VIA_IMPORT_HOOK, LoadResult
from libshim.loader.need_result import NeedResult
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.loader.trace import SimulatedHook, trace_consumer
from libshim.model.formatting import format_name_list
from libshim.model.need import Consumer
from libshim.model.plan import Candidate, Objection
from libshim.model.versions import format_version
from libshim.needs.scripts import ANY_EXTENSION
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
    """Return how each of a consumer's needs is met today, and whether only by this shell."""
    answers = _judge_answers(rules, trace_consumer(rules.consumer, loader, hook))
    if not any(map(_is_from_shell, answers.values())):
        return answers
    after_login = _judge_answers(rules, trace_consumer(rules.consumer, loader.after_login(), hook))
    assessed = {}
    for name, answer in answers.items():
        depends_on_shell = _is_met_only_by_shell(answer, after_login.get(name))
        assessed[name] = replace(answer, depends_on_shell=depends_on_shell)
    return assessed


def check_links_together(
    links: Mapping[str, Candidate], rules: CandidateRules
) -> dict[Candidate, Objection]:
    """Return the links that lack a symbol once all of them are loaded, each with its objection.

    No file shows that by itself, since any other in the process may supply the symbol.
    """
    if rules.consumer.stack or not links:
        return {}
    folder = rules.loader.target.path / "links"  # Only on paper.
    files = {name: link.file for name, link in links.items()}
    loader = rules.loader.with_folder_first(folder, files)

    def open_links(process: SimulatedProcess) -> list[LoadResult]:
        process.add_directory(folder)
        return [process.open(str(folder / name)) for name in links]

    objections = {}
    for name, answer in trace_consumer(rules.consumer, loader, SimulatedHook(open_links)).items():
        lookup = answer.lookup
        if name not in links or not lookup or not lookup.absent_symbols:
            continue
        if lookup.requester and answer.file == links[name].file:
            linker = lookup.requester.binary.path
            text = missing_symbol_objection(lookup.absent_symbols, linker).text
            objections[links[name]] = Objection("missing-symbol", text)
    return objections


def is_working(answers: Mapping[str, NeedResult]) -> bool:
    """Say whether every required need is satisfied."""
    return all(answer.is_satisfied for answer in answers.values() if answer.need.required)


def is_unfixable(answer: NeedResult, consumer: Consumer) -> bool:
    """Say whether a required need fails by a fault in the C library or in the consumer's files."""
    if answer.lookup and answer.lookup.is_for_loader:
        return answer.need.required
    if not (answer.need.required and answer.candidate and answer.objection):
        return False
    kind = answer.family.kind
    if kind == "system":
        return True
    is_own_file = kind == "general" and answer.candidate.path.is_relative_to(consumer.location)
    return is_own_file and answer.objection.code in ("broken-file", "missing-symbol")


def _is_from_shell(answer: NeedResult) -> bool:
    return bool(answer.place and answer.place.from_shell)


def _is_met_only_by_shell(answer: NeedResult, after_login: NeedResult | None) -> bool:
    """Say whether a need is met through this shell's variables, and would not be in a new one."""
    if answer.status != "ok" or not _is_from_shell(answer):
        return False
    return after_login is None or after_login.status != "ok"


def _judge_answers(
    rules: CandidateRules, traced: Mapping[str, NeedResult]
) -> dict[str, NeedResult]:
    """Return the loader's answers, each with its file and whatever the rules have against it.

    A toolkit's library also has to be of the same release as the first file of its family.
    """
    answers = {name: _attach_candidate(rules, answer) for name, answer in traced.items()}
    first_by_family: dict[str, Candidate] = {}
    for name, answer in answers.items():
        candidate = answer.candidate
        if not candidate or answer.family.kind != "toolkit" or answer.objection:
            continue
        first = first_by_family.setdefault(candidate.family, candidate)
        if releases_differ(candidate.version, first.version):
            text = (
                f"is release {format_version(candidate.version)}, "
                f"while `{first.path}` is {format_version(first.version)}"
            )
            answers[name] = replace(answer, objection=Objection("shadowed-lib", text))
    return _without_unreachable_extras(answers, rules.consumer)


def _without_unreachable_extras(
    answers: dict[str, NeedResult], consumer: Consumer
) -> dict[str, NeedResult]:
    """Return the answers without a stack's extra tools, if it has a working root that is not ours.

    Nothing can be added to such a root, and one with only the extras would hide it.
    """
    tools = consumer.tools.tools if consumer.tools else None
    if not (tools and tools.extras):
        return answers
    for answer in answers.values():
        is_from_hook = bool(answer.place and answer.place.via == VIA_IMPORT_HOOK)
        if answer.family.id in tools.families and (is_from_hook or answer.status != "ok"):
            return answers
    return {name: each for name, each in answers.items() if each.family.id not in tools.extras}


def _attach_candidate(rules: CandidateRules, answer: NeedResult) -> NeedResult:
    """Return an answer with the file that the loader takes or stops at, and any objection to it."""
    name = answer.need.name
    lookup = answer.lookup
    place = answer.place
    if lookup and lookup.is_blocked:
        place = answer.attempts[-1].place
    if not place:
        return answer
    path = place.path
    if ".." in path.parts:  # As a RUNPATH spells it.
        path = real_path(path.parent) / path.name

    if objection := _check_is_newest_runtime(rules, answer):
        candidate = rules.provenance.read_candidate(name, path)
        return replace(answer, candidate=candidate, objection=objection)

    # For a general or a system library, the loader's word will do.
    if lookup and lookup.found and lookup.ok and answer.family.kind in ("general", "system"):
        candidate = candidate_from_binary(name, answer.family, path, lookup.found.binary)
        return replace(answer, candidate=msgspec.structs.replace(candidate, origin=place.via))

    candidate = rules.provenance.read_candidate(name, path)
    if objection := _check_loads(answer):
        return replace(answer, candidate=candidate, objection=objection)
    candidate = msgspec.structs.replace(
        candidate, kind=answer.need.kind, origin=place.via, alias_of=differing_soname(candidate)
    )
    objection = candidate.objection or rules.find_objection(candidate) or _check_exports(answer)
    return replace(answer, candidate=candidate, objection=objection)


def _check_is_newest_runtime(rules: CandidateRules, answer: NeedResult) -> Objection | None:
    """Return the objection to a C++ runtime that is to serve every package, and is the older."""
    found = answer.lookup and answer.lookup.found
    if not found or (rules.consumer.name, answer.need.name) != (ANY_EXTENSION, CXX_RUNTIME):
        return None
    newest, *_ = find_copies(CXX_RUNTIME, rules.loader)
    if newest.binary.defined_versions <= found.binary.defined_versions:
        return None
    folder = newest.binary.path.parent
    return Objection("libstdcxx-too-old", f"is loaded first, and is older than that in `{folder}`")


def _check_loads(answer: NeedResult) -> Objection | None:
    """Return why the loader would refuse the file that it found for a need, if it would."""
    lookup = answer.lookup
    if not lookup:
        return None
    if lookup.is_exec_stack_refused:
        text = "asks for an executable stack, which glibc 2.41 and later refuse"
        return Objection("executable-stack", text)
    if lookup.undefined_symbols:
        symbols = format_name_list(lookup.undefined_symbols)
        return Objection("missing-symbol", f"uses {symbols}, which no file in the process defines")
    return None


def _check_exports(answer: NeedResult) -> Objection | None:
    """Return the objection to a found file that lacks a version or symbol its requester uses."""
    lookup = answer.lookup
    if not lookup or not lookup.requester:
        return None
    absent = lookup.absent_versions or lookup.absent_symbols
    if not absent:
        return None
    objection = missing_symbol_objection(absent, lookup.requester.binary.path)
    if lookup.absent_symbols and answer.family.kind == "general":
        return Objection("missing-symbol", objection.text)
    return objection
