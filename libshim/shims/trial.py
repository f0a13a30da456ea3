"""A fix on trial: one that only the command after `fix --` sees.

A trial has a pointer of its own, which only processes with its ID in `LIBSHIM_TRIAL` follow. So for
everyone else the target stays as it was, even if libshim is killed.

A generation on trial is not a staged one (`writer.StagedGeneration`). No pointer names a staged
generation yet, whereas the trial's pointer names a generation on trial.
"""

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
    """A fix that only the command after `fix --` sees, until it is committed or discarded.

    Whatever is given `host` works on the trial. The trial holds the target's lock, except while
    the command runs: that may take days, or run libshim itself.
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
        self._acquire_lock(own_generations=set())
        self._save_state()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock_stack:
            if self._is_locked:
                self.discard()

    @contextmanager
    def release_lock_temporarily(self) -> Iterator[None]:
        """Let other libshims change the target during a block, and set `is_outdated` if one did."""
        all_generations = set(layout.list_generations(self._placement.root))
        own_generations = all_generations - self._other_generations
        with ExitStack() as stack:
            if generation := self._placement.current_generation():
                stack.enter_context(jobs.mark_in_use(generation))
            self._is_locked = False
            self._lock_stack.close()
            try:
                yield
            finally:
                self._acquire_lock(own_generations)
        if self._saved_pointer != self._read_current_pointer():
            self.is_outdated = True
            self._save_state()
        elif not self._pointer_path.exists():
            self.is_outdated = True

    def discard(self) -> None:
        """Remove whatever the trial has written and not committed."""
        place = self._placement
        self.is_outdated = False
        if not place.root.is_dir():
            return
        files.remove_file(self._pointer_path)
        writer.remove_generations(self._unused_own_generations())
        for path, data in self._saved_wiring.items():
            files.write_atomically(path, data)
        if not layout.list_generations(place.root):
            writer.uninstall_shim(place)
            registry.unregister(place, self.host)

    def commit(self) -> bool:
        """Put the trial's fix in place for everyone, and say whether anything changed."""
        place = self._placement
        if not self._pointer_path.exists():
            return False
        is_rewired = self._saved_wiring != self._read_wiring()
        self._saved_wiring = {}  # So that `discard` does not put the old files back.
        pointer = self._pointer_path.read_bytes()
        is_switched = files.write_atomically(place.root / layout.POINTER_FILE, pointer)
        previous = self._previous_placement
        if previous and place.is_in_environment and not previous.is_in_environment:
            writer.retire_shim(previous, self.host)
        return is_switched or is_rewired

    def _unused_own_generations(self) -> list[Path]:
        """Return the generations that this trial wrote, and that no pointer names."""
        root = self._placement.root
        spared = set(self._other_generations)
        for pointer in layout.list_pointers(root):
            spared.update(generations_in_use(root, pointer.name))
        return [folder for folder in layout.list_generations(root) if folder not in spared]

    def _acquire_lock(self, own_generations: set[Path]) -> None:
        """Lock the target, and note which of its generations are not this trial's."""
        self._lock_stack.enter_context(self._make_lock())
        self._is_locked = True
        all_generations = set(layout.list_generations(self._placement.root))
        self._other_generations = all_generations - own_generations

    def _save_state(self) -> None:
        """Remember `current`, to notice another's fix, and the wiring, to be able to restore it."""
        self._saved_pointer = self._read_current_pointer()
        self._saved_wiring = self._read_wiring()

    def _read_current_pointer(self) -> Pointer:
        return Pointer.read(self._placement.root / layout.POINTER_FILE)

    def _read_wiring(self) -> dict[Path, bytes]:
        """Return the contents of each existing file that the ledger lists."""
        paths = map(self._placement.from_recorded_path, ledger.read_ledger(self._placement).files)
        return {path: path.read_bytes() for path in paths if path.is_file()}
