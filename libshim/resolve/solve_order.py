"""Puts one consumer's needs to the solver, the required ones first and this machine first."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from libshim.model.need import Need, SearchScope
from libshim.model.plan import Candidate, Objection
from libshim.resolve.consumer_problem import ConsumerProblem
from libshim.resolve.rules import CandidateRules
from libshim.resolve.solver import ChosenCandidates, Solver

# Such a need's names are all that some code tries, in no order of merit.
_ORIGINS_OF_GUESSES = ("inferred", "observed")


def solve_needs(
    needs: Sequence[Need], problem: ConsumerProblem, solver: Solver
) -> tuple[ChosenCandidates, ChosenCandidates]:
    """Return the choices for the required needs, and those for all.

    If the needs cannot all be met, as many as can be are. Nothing is downloaded for a need that
    this machine can meet.
    """
    solution = _Solution(problem, solver)
    solution.add_needs([need for need in needs if need.required])
    essential = solution.chosen

    optional = [need for need in needs if not need.required]
    solution.add_needs([need for need in optional if need.scope > SearchScope.ALREADY_SEARCHED])

    not_worth_a_search = [need for need in needs if need.scope == SearchScope.ALREADY_SEARCHED]
    for need in _sort_in_solving_order(not_worth_a_search, problem.rules):
        solution.try_add_need(need, SearchScope.ALREADY_SEARCHED)
    return essential, solution.chosen


class _Solution:
    """The choices so far, which grow by one need at a time."""

    def __init__(self, problem: ConsumerProblem, solver: Solver) -> None:
        self._problem = problem
        self._solver = solver
        self._met_needs: list[Need] = []
        self.chosen: ChosenCandidates = {}  # Replaced by each step, and never changed in place.

    def add_needs(self, needs: Sequence[Need]) -> None:
        """Meet as many needs as possible from this machine, and then the rest from anywhere."""
        unmet = []
        for need in _sort_in_solving_order(needs, self._problem.rules):
            if not self.try_add_need(need, SearchScope.DISK):
                unmet.append(need)
        if not unmet:
            return
        for provider in self._problem.providers:
            provider.prefetch(unmet)
        for need in unmet:
            self.try_add_need(need, SearchScope.ANYWHERE)

    def try_add_need(self, need: Need, scope: SearchScope) -> bool:
        """Meet one more need within a scope, and say whether that worked.

        An extra may not take its other names. Only a required need may change earlier choices.
        """
        names: Sequence[str] = need.names if need.is_wanted else (need.name,)
        if len(names) > 1 and scope == SearchScope.ANYWHERE and need.origin in _ORIGINS_OF_GUESSES:
            names = self._problem.sort_names_by_provider(need)
        for name in names:
            attempt = replace(need, name=name, required=True, scope=scope)
            attempt = self._problem.add_version_constraints(attempt)
            chosen = self._solver.solve([attempt], self.chosen)
            if chosen is None and need.required:  # An earlier choice may be in its way.
                earlier_needs = [replace(earlier, scope=scope) for earlier in self._met_needs]
                chosen = self._solver.solve([attempt, *earlier_needs], {})
            if chosen is not None:
                self.chosen = chosen
                self._met_needs.append(attempt)
                return True
        return False


def _sort_in_solving_order(needs: Sequence[Need], rules: CandidateRules) -> list[Need]:
    """Return needs in the order in which to solve them.

    A pinned version sets the toolkit in use, and an alias waits until that is known. A family that
    has to be as new as its users waits for them.
    """
    knowledge = rules.knowledge
    as_new_as_users = set()
    for family in knowledge.families.values():
        for use in family.uses:
            if use.as_new:
                as_new_as_users.add(use.family)

    def sort_key(need: Need) -> tuple[bool, bool, bool]:
        family_id = knowledge.family_of(need.name).id
        has_alias = bool(knowledge.aliases_for(need.name))
        return has_alias, family_id in as_new_as_users, family_id not in rules.consumer.declared

    return sorted(needs, key=sort_key)


def add_rejection_reason(
    candidate: Candidate, chosen: ChosenCandidates, problem: ConsumerProblem, solver: Solver
) -> Candidate:
    """Return a candidate with the reason why the solver gave it up, if it did, as its objection."""
    reason = solver.rejection_reasons.get(candidate)
    if not reason or candidate == chosen.get(candidate.name):
        return candidate
    if isinstance(reason, Need):
        reason = _unmet_dependency_objection(reason, problem)
    return msgspec.structs.replace(candidate, objection=reason)


def _unmet_dependency_objection(need: Need, problem: ConsumerProblem) -> Objection:
    """Return the objection to a file that has a need which nothing met."""
    rules = problem.rules
    for candidate in problem.seen_candidates.get(need.name, ()):
        if candidate.objection:
            continue
        if objection := rules.check_linked_symbols(candidate, need.linked_by):
            text = f"needs a newer `{need.name}`: `{candidate.path}` {objection.text}"
            if rules.knowledge.is_toolkit_library(need.name):
                return Objection("missing-dependency", text)
            return Objection(objection.code, text)
    return Objection("missing-dependency", f"needs `{need.name}`, and none that fits was found")
