"""Stages, commits and removes shims. A commit or a removal is one change to the pointer.

A staged generation is written, but not yet named by a pointer, so no ordinary import gets it. That
is not a fix on trial (`trial.Trial`), which is committed here like any other, but to a pointer
that only the command after `fix --` follows.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.formats.receipt import RECEIPT_FILES, Receipt, read_receipt
from libshim.host import Host
from libshim.host.folders import list_names
from libshim.model.errors import LibshimError, describe_os_error
from libshim.shims import files, layout, ledger, wiring
from libshim.shims.generation import GenerationWriter, helpers_by_path, private_links
from libshim.shims.jobs import may_be_in_use
from libshim.shims.machines import build_pointer
from libshim.shims.placement import Placement
from libshim.store import Store, entry_folders_by_store


@dataclass(frozen=True)
class StagedGeneration:
    """A generation that is written, and that no pointer names yet unless `is_in_use`."""

    place: Placement
    receipt: Receipt
    folder: Path
    is_in_use: bool  # It is the very one that the pointer already names.


@contextmanager
def stage(place: Placement, receipt: Receipt) -> Iterator[StagedGeneration]:
    """Write the generation for a receipt, and discard it unless the block commits it."""
    receipt = msgspec.structs.replace(receipt, sums=wiring.hook_checksums(place))
    generation_writer = GenerationWriter(place, receipt)
    existing = generation_writer.find_existing()
    folder = existing or generation_writer.find_unused_path()
    try:
        _claim_store_entries(place, folder, receipt)
        if not existing:
            _remove_temporary_files(place)
            generation_writer.write(folder)
        generation_writer.relax_permissions(folder)
        is_in_use = folder == place.current_generation()
        yield StagedGeneration(place, receipt, folder, is_in_use)
    except OSError as error:
        raise _write_error(place, error) from None
    finally:
        if place.current_generation() != folder:
            new_generation = None if existing else folder
            with suppress(OSError, LibshimError):
                _discard(place, new_generation)


def commit(staged: StagedGeneration, host: Host) -> bool:
    """Install the hook and switch the pointer to a staged generation. Say if anything changed.

    During a trial this switches the trial's pointer, and leaves `current` as it is.
    """
    place = staged.place
    is_rewired = ledger.install(place, wiring.wiring_files(place, staged.receipt))
    if is_rewired:
        wiring.compile_hook(place, host)
    pointer = build_pointer(staged.folder, staged.receipt)
    pointer_path = place.root / (place.trial_pointer_name or layout.POINTER_FILE)
    is_switched = files.write_atomically(pointer_path, pointer.encode())
    return is_switched or is_rewired


def _discard(place: Placement, new_generation: Path | None) -> None:
    """Remove a generation that was never committed, and the whole shim if nothing else is in it."""
    if new_generation:
        remove_generations([new_generation])
    has_pointer = os.path.lexists(place.root / layout.POINTER_FILE)
    if not has_pointer and not layout.list_generations(place.root):
        uninstall_shim(place)


def _write_error(place: Placement, error: OSError) -> LibshimError:
    """Return the error for a fix that could not be written."""
    hint = _file_in_use_hint(error) or (
        "the environment is as it was. Free some space or check the permissions there, then run "
        "`libshim fix` again."
    )
    message = f"cannot write the fix for `{place.target.path}`"
    return LibshimError("write-failed", message, cause=describe_os_error(error), hint=hint)


def uninstall_shim(place: Placement) -> list[Path]:
    """Remove a whole shim, and return the folders that a running program still holds open.

    Those folders do nothing any more.
    """
    try:
        for pointer in layout.list_pointers(place.root):
            files.remove_file(pointer)
        files.remove_file(place.root / layout.SNAPSHOT_FILE)
        ledger.uninstall(place)
        files.remove_tree(place.root / layout.RUN_FOLDER)
        left_behind = remove_generations(layout.list_generations(place.root))
        _remove_temporary_files(place)
        (place.root / layout.LEDGER_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise _removal_error(place, error) from None
    with suppress(OSError):
        place.root.rmdir()
    return left_behind


def _removal_error(place: Placement, error: OSError) -> LibshimError:
    """Return the error for a fix that could not be removed."""
    hint = _file_in_use_hint(error) or "run `libshim undo` as the account that ran `libshim fix`."
    message = f"cannot remove the fix from `{place.target.path}`"
    return LibshimError("write-failed", message, cause=describe_os_error(error), hint=hint)


def retire_shim(place: Placement, host: Host) -> None:
    """Remove a shim that another has taken over from, or only its pointer if a job may need it."""
    with suppress(OSError, LibshimError):
        if any(may_be_in_use(folder, host) for folder in layout.list_generations(place.root)):
            files.remove_file(place.root / layout.POINTER_FILE)
        else:
            uninstall_shim(place)


def remove_generations(folders: Sequence[Path]) -> list[Path]:
    """Remove generations and their claims in the store. Return those that are not wholly gone."""
    left_behind = []
    for folder in folders:
        receipt = read_receipt(folder)
        # The receipts go first, so that half of a generation is never taken for a whole one.
        for name in RECEIPT_FILES:
            (folder / name).unlink(missing_ok=True)
        if not files.remove_tree(folder):
            left_behind.append(folder)
        if receipt:
            for store_directory in _store_entries_used(receipt):
                Store(store_directory).release_claim(folder)
    return left_behind


def _file_in_use_hint(error: OSError) -> str | None:
    """Return a hint to close the file, if the error may mean that it is open.

    Windows gives the same error for a file that is open as for one that is someone else's.
    """
    if sys.platform == "win32" and isinstance(error, PermissionError):
        return "close whatever has that file open, or check its permissions, then try again."
    return None


def _remove_temporary_files(place: Placement) -> None:
    """Remove whatever an earlier run left half written or half removed in a shim's root."""
    for name in list_names(place.root):
        if name.startswith(layout.TEMPORARY_PREFIX) and not files.remove_tree(place.root / name):
            with suppress(OSError):
                (place.root / name).unlink()


def _claim_store_entries(place: Placement, folder: Path, receipt: Receipt) -> None:
    """Claim the entries that the generation in `folder` uses, so that they are not pruned."""
    for directory, used in _store_entries_used(receipt).items():
        store = Store(directory)
        if store.is_writable:  # A site's store may be its administrator's alone.
            entries = [entry for entry in store.entries() if entry.directory in used]
            store.claim(folder, place.target.path, entries)


def _store_entries_used(receipt: Receipt) -> dict[Path, set[Path]]:
    """Return, by store, the folders of the entries that a receipt takes files from."""
    sources = [link.source for link in private_links(receipt).values()]
    sources += [helper.source for helper in helpers_by_path(receipt).values()]
    return entry_folders_by_store(map(Path, sources))
