"""A complete search for one file under each name: if a solution exists, it finds the best.

It goes depth first, and tries each need's candidates in order of preference. A dead end records
the choices and needs that are to blame. The search then jumps back to the latest of them, and
never enters that dead end again. Candidates are asked for one at a time, so a slow provider is
reached only when the others have failed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from libshim.model.need import Need
from libshim.model.plan import Candidate, Objection

ChosenCandidates = Mapping[str, Candidate]  # By name.
_Fact = Need | Candidate  # That this is needed, or that this is chosen.


class SolverProblem(Protocol):
    """What the solver asks about needs and candidates."""

    def find_family_leader(self, need: Need, chosen: ChosenCandidates) -> Candidate | None:
        """Return the choice, if any, that leaves a need only the files that come with it."""

    def candidates(self, need: Need, chosen: ChosenCandidates) -> Iterable[Candidate]:
        """Return a need's candidates, best first.

        Only the family's leader may narrow them. The other choices just set their order.
        """

    def check_fit(self, candidate: Candidate, need: Need) -> Objection | None:
        """Return why a candidate cannot meet a need, if it cannot."""

    def check_conflict(self, candidate: Candidate, other: Candidate) -> Objection | None:
        """Return why a candidate cannot be chosen along with `other`, if it cannot."""

    def list_dependencies(self, candidate: Candidate, need: Need) -> Sequence[Need]:
        """Return the needs that a candidate brings with it, if it is chosen for a need."""


@dataclass
class _SolverStep:
    """One need on the search's path, with its present choice and the candidates still to try."""

    need: Need
    remaining_needs: tuple[Need, ...]  # Those that come after it, and after what its choice needs.
    candidates: Iterator[Candidate]
    conflict_set: set[_Fact]  # Why the candidates so far have failed.
    choice: Candidate | None = None
    needs: Sequence[Need] = ()  # Of that choice.
    new_facts: list[_Fact] = field(default_factory=list)


class Solver:
    """The search for one problem. The dead ends that it learns hold for every later call."""

    def __init__(self, problem: SolverProblem) -> None:
        self._problem = problem
        self._dead_ends: dict[Need, list[set[_Fact]]] = {}
        self._chosen: dict[str, Candidate] = {}
        self._facts: set[_Fact] = set()
        # Why a candidate was given up: an objection, or a need of its own that nothing met.
        self.rejection_reasons: dict[Candidate, Objection | Need] = {}

    def solve(self, needs: Sequence[Need], fixed: ChosenCandidates) -> dict[str, Candidate] | None:
        """Return `fixed` and more choices that meet every required need, or None if none do."""
        self._chosen, self._facts = dict(fixed), {*fixed.values(), *needs}
        path: list[_SolverStep] = []
        pending = tuple(needs)
        while pending:
            step: _SolverStep | None = self._begin_step(pending)
            while step and not self._choose_next_candidate(step):
                step = self._backjump(step, path)
            if not step:
                return None
            path.append(step)
            pending = (
                *(fact for fact in step.new_facts if isinstance(fact, Need)),
                *step.remaining_needs,
            )
        return self._chosen

    def _begin_step(self, pending: tuple[Need, ...]) -> _SolverStep:
        """Return the step for the first pending need. At a known dead end, it has no candidates."""
        need, rest = pending[0], pending[1:]
        for dead_end in self._dead_ends.get(need, ()):
            if dead_end <= self._facts:
                return _SolverStep(need, rest, iter(()), set(dead_end))
        if earlier_choice := self._chosen.get(need.name):
            return _SolverStep(need, rest, iter([earlier_choice]), {earlier_choice})
        leader = self._problem.find_family_leader(need, self._chosen)
        candidates = iter(self._problem.candidates(need, self._chosen))
        return _SolverStep(need, rest, candidates, {leader} if leader else set())

    def _choose_next_candidate(self, step: _SolverStep) -> bool:
        """Choose a step's next candidate that fits, and say whether the search can go on.

        An optional need can do without a candidate.
        """
        for candidate in step.candidates:
            if self._check_candidate(candidate, step):
                is_new = candidate not in self._facts
                step.choice = self._chosen[step.need.name] = candidate
                step.needs = self._problem.list_dependencies(candidate, step.need) if is_new else ()
                facts: dict[_Fact, None] = dict.fromkeys([candidate, *step.needs])
                step.new_facts = [fact for fact in facts if fact not in self._facts]
                self._facts.update(step.new_facts)
                return True
        return not step.need.required

    def _check_candidate(self, candidate: Candidate, step: _SolverStep) -> bool:
        """Say whether a candidate fits its need and the other choices, and record why if not."""
        for other in self._chosen.values() if candidate not in self._facts else ():
            if objection := self._problem.check_conflict(candidate, other):
                step.conflict_set.add(other)
                break
        else:
            objection = self._problem.check_fit(candidate, step.need)
        if objection and candidate not in self._facts:
            self.rejection_reasons.setdefault(candidate, objection)
        return not objection

    def _backjump(self, failed: _SolverStep, path: list[_SolverStep]) -> _SolverStep | None:
        """Record a dead end, and undo the steps back to the latest one that is to blame.

        Return that step, which is to choose again, or None if no step is to blame.
        """
        dead_end = failed.conflict_set | {failed.need}
        self._dead_ends.setdefault(failed.need, []).append(dead_end)
        while path:
            step = path.pop()
            choice, undone_facts = step.choice, set(step.new_facts)
            self._facts -= undone_facts
            step.choice, step.new_facts = None, []
            if choice and choice in undone_facts:
                del self._chosen[step.need.name]
            if choice and dead_end & undone_facts:
                step.conflict_set |= dead_end - {choice, *step.needs}
                if failed.need in step.needs:
                    self.rejection_reasons[choice] = failed.need
                return step
        return None
