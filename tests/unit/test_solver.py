"""The solver finds a solution whenever there is one. `LIBSHIM_TEST_PLANS` raises the seeds."""

import itertools
import os
import random
from pathlib import Path

import pytest

from libshim.model.need import Need
from libshim.model.plan import Candidate, Objection
from libshim.resolve.solver import Solver
from tests.support import toys
from tests.support.world import codes, put, toy

SEEDS = int(os.environ.get("LIBSHIM_TEST_PLANS", 12))
NO = Objection("wrong-version", "does not fit")


class Layout:
    """Names with several copies each. A copy needs other names, of which it accepts some copies.
    Names may share a family, whose copies have to be from one folder."""

    def __init__(self, chance, names, copies, *, links, clashes):
        self.copies = {}
        for name in map(str, range(names)):
            family = name if chance.random() < 0.7 else "shared"
            self.copies[name] = [
                Candidate(name=name, family=family, path=Path(), file=Path(), source=str(folder))
                for folder in range(copies)
            ]
        every = [copy for group in self.copies.values() for copy in group]
        self.accepted, self.asked = {}, 0
        self.needs = {
            copy: [self.need(chance, n, copy) for n in self.copies if chance.random() < links]
            for copy in every
        }
        pairs = itertools.combinations(every, 2)
        self.clashes = {frozenset(pair) for pair in pairs if chance.random() < clashes}
        self.roots = [self.need(chance, name, None) for name in list(self.copies)[:2]]

    def need(self, chance, name, user):
        asker = Path(f"{user.name}-{user.source}" if user else "root")
        need = Need(name, required=not user or chance.random() < 0.9, linked_by=(asker,))
        self.accepted[need] = {copy for copy in self.copies[name] if chance.random() < 0.6}
        return need

    def plant(self, chance):
        folder = chance.randrange(len(self.copies["0"]))
        planted = {
            name: group[folder] if group[0].family == "shared" else chance.choice(group)
            for name, group in self.copies.items()
        }
        for need in [
            *self.roots,
            *(need for copy in planted.values() for need in self.needs[copy]),
        ]:
            self.accepted[need].add(planted[need.name])
        self.clashes = {pair for pair in self.clashes if not pair <= set(planted.values())}

    def is_solution(self, chosen):
        needs = [*self.roots, *(need for copy in chosen.values() for need in self.needs[copy])]
        pairs = itertools.combinations(chosen.values(), 2)
        return not any(itertools.starmap(self.check_conflict, pairs)) and all(
            chosen.get(need.name) in self.accepted[need] for need in needs if need.required
        )

    def solutions(self):
        for copies in itertools.product(*([*group, None] for group in self.copies.values())):
            if self.is_solution(chosen := {copy.name: copy for copy in copies if copy}):
                yield chosen

    def find_family_leader(self, need, chosen):
        family = self.copies[need.name][0].family
        return next((copy for copy in chosen.values() if copy.family == family), None)

    def candidates(self, need, chosen):
        self.asked += 1
        leader = self.find_family_leader(need, chosen)
        return [c for c in self.copies[need.name] if not leader or c.source == leader.source]

    def check_fit(self, candidate, need):
        return None if candidate in self.accepted[need] else NO

    def check_conflict(self, one, other):
        is_mixed = one.family == other.family and one.source != other.source
        return NO if is_mixed or frozenset((one, other)) in self.clashes else None

    def list_dependencies(self, candidate, need):
        return self.needs[candidate]


def test_it_agrees_with_brute_force_and_takes_the_best_copy_that_can_work():
    solvable = 0
    for seed in range(SEEDS * 25):
        layout = Layout(random.Random(seed), 4, 3, links=0.35, clashes=0.08)
        solutions, found = list(layout.solutions()), Solver(layout).solve(layout.roots, {})
        assert bool(found) == bool(solutions), f"seed {seed}"
        if found:
            solvable += 1
            assert layout.is_solution(found), f"seed {seed}"
            assert found["0"].source == min(chosen["0"].source for chosen in solutions)
    assert SEEDS * 5 < solvable < SEEDS * 20  # Both answers are put to the test.


@pytest.mark.slow
def test_a_planted_solution_is_found():
    for seed in range(SEEDS * 3):
        chance = random.Random(seed)
        layout = Layout(chance, 25, 6, links=0.1, clashes=0.02)
        layout.plant(chance)
        found = Solver(layout).solve(layout.roots, {})
        assert found, f"seed {seed}"
        assert layout.is_solution(found), f"seed {seed}"


def test_what_it_has_learnt_does_not_change_a_later_answer():
    for seed in range(SEEDS * 10):
        layout = Layout(random.Random(seed), 6, 3, links=0.3, clashes=0.08)
        solver = Solver(layout)
        if first := solver.solve(layout.roots[1:], {}):
            solver.solve(layout.roots[:1], first)
        assert solver.solve(layout.roots, {}) == Solver(layout).solve(layout.roots, {})


def test_a_dead_end_far_down_is_entered_once():
    """Forty layers of eight copies, each needing the next layer, and nothing at the bottom."""
    layout = Layout(random.Random(0), 40, 8, links=0, clashes=0)
    for name, group in layout.copies.items():
        need = Need(str((int(name) + 1) % 40))
        layout.accepted[need] = set(layout.copies[need.name]) if need.name != "0" else set()
        layout.needs.update({copy: [need] for copy in group})
    assert Solver(layout).solve([Need("1")], {}) is None
    assert layout.asked < 40 * 8 * 2


@pytest.mark.parametrize("absent", ["libabsent.so.1", "libdeep.so.1"])
def test_the_good_copy_is_taken_after_one_with_many_ways_to_fail(world, absent):
    folder, wide = world.directory / "folder", [f"libwide{n}.so.1" for n in range(6)]
    put(folder / "a", "libtop.so.1", needs=(*wide, absent))
    for version in range(8):
        put(folder / f"v{version}", "libdeep.so.1", needs=("libabsent.so.1",))
        for name in wide:
            put(folder / f"v{version}", name)
    good = put(folder / "z", "libtop.so.1")
    user = toys.library(world.home / "libuser.so", needs=[toy("libtop.so.1")])

    report = world.fix(target=str(user), needs=["libtop.so.1"], search=[folder])

    assert (codes(report), [link.source for link in report.links]) == ([], [str(good)])
