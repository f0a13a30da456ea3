"""A fix on trial. It has a pointer of its own, which only processes with its ID in `LIBSHIM_TRIAL`
follow, so that for everyone else the target stays as it was, even if libshim is killed."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from libshim.host import Host
from libshim.model.target import Target
from libshim.shims import files, jobs, layout, ledger, registry, writer
from libshim.shims.placement import TRIAL_VARIABLE, for_writing, in_effect
from libshim.shims.pointer import Pointer, generations_in_use

Lock = Callable[[], AbstractContextManager[object]]


class Trial:
    """Holds the target's lock, except while the command runs. That may take days, or run libshim.

    Whatever is given `host` works on the trial.
    """

    def __init__(self, target: Target, host: Host, lock: Lock) -> None:
        variables = {**host.variables, TRIAL_VARIABLE: secrets.token_hex(4)}
        self.host = replace(host, variables=variables)
        self._place = for_writing(target, self.host)
        self._pointer = self._place.root / str(self._place.trial)
        self._earlier = in_effect(target, host)
        self._lock = lock
        self._held = ExitStack()
        self._others: set[Path] = set()  # The generations that this trial did not write.
        self._current = Pointer()
        self._wiring: dict[Path, bytes] = {}
        self._is_locked = False
        self.is_outdated = False  # Another `fix` or an `undo` has run since the trial's last fix.

    def __enter__(self) -> "Trial":
        self._acquire(staged=set())
        self._remember_state()
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if self._is_locked:
                self.reset()

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Lets other libshims change the target during a block."""
        staged = {*layout.generations(self._place.root)} - self._others
        with ExitStack() as stack:
            if generation := self._place.generation():
                stack.enter_context(jobs.holding(generation))
            self._is_locked = False
            self._held.close()
            try:
                yield
            finally:
                self._acquire(staged)
        if self._current != self._read_current():
            self.is_outdated = True
            self._remember_state()
        elif not self._pointer.exists():
            self.is_outdated = True

    def reset(self) -> None:
        """Removes whatever the trial has written and not kept."""
        place = self._place
        self.is_outdated = False
        if not place.root.is_dir():
            return
        files.remove_file(self._pointer)
        spared = set(self._others)
        for pointer in (place.root / layout.POINTER, *layout.trials(place.root)):
            spared.update(generations_in_use(place.root, pointer.name))
        writer.remove_generations([g for g in layout.generations(place.root) if g not in spared])
        for path, data in self._wiring.items():
            files.write_atomically(path, data)
        if not layout.generations(place.root):
            writer.remove(place)
            registry.unregister(place, self.host)

    def keep(self) -> bool:
        """Puts the trial's fix in place for everyone, and says whether anything changed."""
        place = self._place
        if not self._pointer.exists():
            return False
        is_rewired = self._wiring != self._read_wiring()
        self._wiring = {}
        pointer = self._pointer.read_bytes()
        is_switched = files.write_atomically(place.root / layout.POINTER, pointer)
        if self._earlier and place.is_inside and not self._earlier.is_inside:
            writer.retire(self._earlier, self.host)
        return is_switched or is_rewired

    def _acquire(self, staged: set[Path]) -> None:
        self._held.enter_context(self._lock())
        self._is_locked = True
        self._others = {*layout.generations(self._place.root)} - staged

    def _remember_state(self) -> None:
        self._current = self._read_current()
        self._wiring = self._read_wiring()

    def _read_current(self) -> Pointer:
        return Pointer.read(self._place.root / layout.POINTER)

    def _read_wiring(self) -> dict[Path, bytes]:
        paths = map(self._place.resolve, ledger.read(self._place).files)
        return {path: path.read_bytes() for path in paths if path.is_file()}
