"""Puts one consumer's needs to the solver, the required ones first and this machine first."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from libshim.model.need import Need, SearchScope
from libshim.model.plan import Candidate, Objection
from libshim.resolve.consumer_problem import ConsumerProblem
from libshim.resolve.rules import CandidateRules
from libshim.resolve.solver import ChosenCandidates, Solver


def solve_needs(
    needs: Sequence[Need], choices: ConsumerProblem, solver: Solver
) -> tuple[ChosenCandidates, ChosenCandidates]:
    """The choices for the required needs, and those for all. If they cannot all be met, as many
    as can be are. Nothing is downloaded for a need that this machine can meet."""
    rules, met = choices.rules, list[Need]()
    chosen: ChosenCandidates = {}

    def add(need: Need, reach: SearchScope) -> bool:
        nonlocal chosen
        for name in need.names if need.required else (need.name,):
            step = choices.add_version_constraints(
                replace(need, name=name, required=True, scope=reach)
            )
            found = solver.solve([step], chosen)
            if found is None and need.required:  # An earlier choice may be in its way.
                found = solver.solve([step, *(replace(other, scope=reach) for other in met)], {})
            if found is not None:
                chosen = found
                met.append(step)
                return True
        return False

    def add_all(group: Sequence[Need]) -> ChosenCandidates:
        left = [
            need for need in _sort_in_solving_order(group, rules) if not add(need, SearchScope.DISK)
        ]
        for provider in choices.providers if left else ():
            provider.prefetch(left)
        for need in left:
            add(need, SearchScope.ANYWHERE)
        return chosen

    essential = add_all([need for need in needs if need.required])
    add_all(
        [need for need in needs if not need.required and need.scope > SearchScope.ALREADY_SEARCHED]
    )
    for need in _sort_in_solving_order(
        [need for need in needs if need.scope == SearchScope.ALREADY_SEARCHED], rules
    ):
        add(need, SearchScope.ALREADY_SEARCHED)
    return essential, chosen


def _sort_in_solving_order(needs: Sequence[Need], rules: CandidateRules) -> list[Need]:
    """A pinned version sets the toolkit in use, and an alias waits until that is known. What has
    to be as new as its users waits for them."""
    knowledge = rules.knowledge
    followers = {use.family for f in knowledge.families.values() for use in f.uses if use.as_new}

    def turn(need: Need) -> tuple[bool, bool, bool]:
        family = knowledge.family_of(need.name).id
        has_alias = bool(knowledge.aliases_for(need.name))
        return has_alias, family in followers, family not in rules.consumer.declared

    return sorted(needs, key=turn)


def add_rejection_reason(
    candidate: Candidate, chosen: ChosenCandidates, choices: ConsumerProblem, solver: Solver
) -> Candidate:
    setback = solver.rejection_reasons.get(candidate)
    if not setback or candidate == chosen.get(candidate.name):
        return candidate
    objection = (
        _unmet_dependency_objection(setback, choices) if isinstance(setback, Need) else setback
    )
    return msgspec.structs.replace(candidate, objection=objection)


def _unmet_dependency_objection(need: Need, choices: ConsumerProblem) -> Objection:
    for option in (c for c in choices.seen_candidates.get(need.name, ()) if not c.objection):
        if objection := choices.rules.check_linked_symbols(option, need.linked_by):
            text = f"needs a newer `{need.name}`: `{option.path}` {objection.text}"
            is_runtime = not choices.rules.knowledge.is_toolkit_library(need.name)
            return Objection(objection.code if is_runtime else "missing-dependency", text)
    return Objection("missing-dependency", f"needs `{need.name}`, and none that fits was found")
