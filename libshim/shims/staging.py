"""A fix on trial. It has a pointer of its own, which only processes with its ID in `LIBSHIM_TRIAL`
follow, so that for everyone else the target stays as it was, even if libshim is killed."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from libshim.formats.pointer import Pointer
from libshim.host import Host
from libshim.model.target import Target
from libshim.shims import files, jobs, layout, ledger, registry, writer
from libshim.shims.placement import TRIAL_VARIABLE, choose_writable_placement, find_active_placement
from libshim.shims.pointer import generations_in_use

LockFactory = Callable[[], AbstractContextManager[object]]


class Trial:
    """Holds the target's lock, except while the command runs. That may take days, or run libshim.

    Whatever is given `host` works on the trial.
    """

    def __init__(self, target: Target, host: Host, lock: LockFactory) -> None:
        variables = {**host.variables, TRIAL_VARIABLE: secrets.token_hex(4)}
        self.host = replace(host, variables=variables)
        self._placement = choose_writable_placement(target, self.host)
        self._pointer_path = self._placement.root / str(self._placement.trial_pointer_name)
        self._previous_placement = find_active_placement(target, host)
        self._make_lock = lock
        self._lock_stack = ExitStack()
        self._other_generations: set[Path] = set()  # The generations that this trial did not write.
        self._saved_pointer = Pointer()
        self._saved_wiring: dict[Path, bytes] = {}
        self._is_locked = False
        self.is_outdated = False  # Another `fix` or an `undo` has run since the trial's last fix.

    def __enter__(self) -> "Trial":
        self._acquire_lock(staged=set())
        self._save_state()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock_stack:
            if self._is_locked:
                self.discard()

    @contextmanager
    def release_lock_temporarily(self) -> Iterator[None]:
        """Lets other libshims change the target during a block."""
        staged = {*layout.list_generations(self._placement.root)} - self._other_generations
        with ExitStack() as stack:
            if generation := self._placement.current_generation():
                stack.enter_context(jobs.mark_in_use(generation))
            self._is_locked = False
            self._lock_stack.close()
            try:
                yield
            finally:
                self._acquire_lock(staged)
        if self._saved_pointer != self._read_current_pointer():
            self.is_outdated = True
            self._save_state()
        elif not self._pointer_path.exists():
            self.is_outdated = True

    def discard(self) -> None:
        """Removes whatever the trial has written and not kept."""
        place = self._placement
        self.is_outdated = False
        if not place.root.is_dir():
            return
        files.remove_file(self._pointer_path)
        spared = set(self._other_generations)
        for pointer in (place.root / layout.POINTER_FILE, *layout.list_trial_pointers(place.root)):
            spared.update(generations_in_use(place.root, pointer.name))
        writer.remove_generations(
            [g for g in layout.list_generations(place.root) if g not in spared]
        )
        for path, data in self._saved_wiring.items():
            files.write_atomically(path, data)
        if not layout.list_generations(place.root):
            writer.uninstall_shim(place)
            registry.unregister(place, self.host)

    def commit(self) -> bool:
        """Puts the trial's fix in place for everyone, and says whether anything changed."""
        place = self._placement
        if not self._pointer_path.exists():
            return False
        is_rewired = self._saved_wiring != self._read_wiring()
        self._saved_wiring = {}
        pointer = self._pointer_path.read_bytes()
        is_switched = files.write_atomically(place.root / layout.POINTER_FILE, pointer)
        if (
            self._previous_placement
            and place.is_in_environment
            and not self._previous_placement.is_in_environment
        ):
            writer.retire_shim(self._previous_placement, self.host)
        return is_switched or is_rewired

    def _acquire_lock(self, staged: set[Path]) -> None:
        self._lock_stack.enter_context(self._make_lock())
        self._is_locked = True
        self._other_generations = {*layout.list_generations(self._placement.root)} - staged

    def _save_state(self) -> None:
        self._saved_pointer = self._read_current_pointer()
        self._saved_wiring = self._read_wiring()

    def _read_current_pointer(self) -> Pointer:
        return Pointer.read(self._placement.root / layout.POINTER_FILE)

    def _read_wiring(self) -> dict[Path, bytes]:
        paths = map(self._placement.from_recorded_path, ledger.read_ledger(self._placement).files)
        return {path: path.read_bytes() for path in paths if path.is_file()}
