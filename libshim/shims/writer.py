"""Puts a shim in place, or takes it away. Each is one step: replacing or removing the pointer."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.host import Host
from libshim.host.child import run_child
from libshim.host.folders import list_names
from libshim.model.errors import LibshimError, describe_os_error
from libshim.shims import files, layout, ledger, wiring
from libshim.shims.generation import GenerationWriter, private_links
from libshim.shims.hook import load_test
from libshim.shims.jobs import may_be_in_use
from libshim.shims.machines import build_pointer
from libshim.shims.placement import Placement
from libshim.shims.receipt import Group, Receipt, Section, read_receipt
from libshim.store import Store, entry_folders_by_store
from libshim.targets.interpreter import child_variables

_LOAD_TEST_TIMEOUT_SECONDS = 300


@dataclass
class LoadTestError(Exception):
    """The new generation failed its load test, and was not put in place."""

    consumer: str
    names: tuple[str, ...]
    loader_error: str


def install_shim(
    place: Placement, receipt: Receipt, host: Host, prove: Callable[[Path], None]
) -> bool:
    """Says whether anything changed. `prove` sees a new generation first, and may raise."""
    receipt = msgspec.structs.replace(receipt, sums=wiring.hook_checksums(place))
    generation, before = GenerationWriter(place, receipt), place.current_generation()
    existing = generation.find_existing()
    folder = existing or generation.find_unused_path()
    try:
        _claim_store_entries(place, folder, receipt)
        if not existing:
            _remove_temporary_files(place)
            generation.write(folder)
        generation.relax_permissions(folder)
        if folder != before:
            _run_load_test(place, folder, receipt, host)
            prove(folder)
        rewired = ledger.install(place, wiring.wiring_files(place, receipt))
        if rewired:
            wiring.compile_hook(place, host)
        pointer = place.root / (place.trial_pointer_name or layout.POINTER_FILE)
        return files.write_atomically(pointer, build_pointer(folder, receipt).encode()) or rewired
    except BaseException as error:
        if place.current_generation() != folder:
            with suppress(OSError, LibshimError):
                _roll_back(place, None if existing else folder)
        if isinstance(error, OSError):
            raise LibshimError(
                "write-failed",
                f"cannot write the fix for `{place.target.path}`",
                cause=describe_os_error(error),
                hint=_file_in_use_hint(error)
                or "the environment is as it was. Free some space or check the permissions "
                "there, then run `libshim fix` again.",
            ) from None
        raise


def uninstall_shim(place: Placement) -> list[Path]:
    """Gives the folders that a running program still holds open. They do nothing any more."""
    try:
        for pointer in (place.root / layout.POINTER_FILE, *layout.list_trial_pointers(place.root)):
            files.remove_file(pointer)
        files.remove_file(place.root / layout.SNAPSHOT_FILE)
        ledger.uninstall(place)
        files.remove_tree(place.root / layout.RUN_FOLDER)
        held = remove_generations(layout.list_generations(place.root))
        _remove_temporary_files(place)
        (place.root / layout.LEDGER_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise LibshimError(
            "write-failed",
            f"cannot remove the fix from `{place.target.path}`",
            cause=describe_os_error(error),
            hint=_file_in_use_hint(error)
            or "run `libshim undo` as the account that ran `libshim fix`.",
        ) from None
    with suppress(OSError):
        place.root.rmdir()
    return held


def retire_shim(place: Placement, host: Host) -> None:
    """Another shim has taken over. A job that is running keeps this one's files."""
    with suppress(OSError, LibshimError):
        if any(may_be_in_use(folder, host) for folder in layout.list_generations(place.root)):
            files.remove_file(place.root / layout.POINTER_FILE)
        else:
            uninstall_shim(place)


def remove_generations(folders: Sequence[Path]) -> list[Path]:
    held = []
    for folder in folders:
        receipt = read_receipt(folder)
        for name in layout.RECEIPT_FILES:  # Half of one is never taken for whole.
            (folder / name).unlink(missing_ok=True)
        if not files.remove_tree(folder):
            held.append(folder)
        for store in _store_entries_used(receipt) if receipt else ():
            Store(store).release_claim(folder)
    return held


def _file_in_use_hint(error: OSError) -> str | None:
    """Windows gives the same error for a file that is open as for one that is someone else's."""
    if sys.platform == "win32" and isinstance(error, PermissionError):
        return "close whatever has that file open, or check its permissions, then try again."
    return None


def _roll_back(place: Placement, new: Path | None) -> None:
    if new:
        remove_generations([new])
    if not os.path.lexists(place.root / layout.POINTER_FILE) and not layout.list_generations(
        place.root
    ):
        uninstall_shim(place)


def _remove_temporary_files(place: Placement) -> None:
    for name in list_names(place.root):
        if name.startswith(layout.TEMPORARY_PREFIX) and not files.remove_tree(place.root / name):
            with suppress(OSError):
                (place.root / name).unlink()


def _claim_store_entries(place: Placement, folder: Path, receipt: Receipt) -> None:
    for directory, used in _store_entries_used(receipt).items():
        store = Store(directory)
        if store.is_writable:  # A site's store may be its administrator's alone.
            entries = [entry for entry in store.entries() if entry.directory in used]
            store.claim(folder, place.target.path, entries)


def _store_entries_used(receipt: Receipt) -> dict[Path, set[Path]]:
    return entry_folders_by_store(Path(link.source) for link in private_links(receipt).values())


def _run_load_test(place: Placement, folder: Path, receipt: Receipt, host: Host) -> None:
    python = place.target.interpreter
    executable = python.executable if python else Path(sys.executable)
    variables, is_windows = child_variables(host), host.system == "windows"
    if not python and place.target.platform.machine != host.machine:
        return  # libshim's own Python cannot load a 32-bit program's libraries.
    if is_windows:  # The program's own folder is searched in real use, but not in the test.
        programs = [python.program] if python else place.target.binaries
        folders = dict.fromkeys(str(program.parent) for program in programs)
        variables["PATH"] = os.pathsep.join([*folders, variables.get("PATH", "")])
    for section in receipt.sections:
        command: list[str | Path] = [
            executable,
            "-I",
            "-B",
            load_test.__file__,
            folder,
            section.folder,
        ]
        if is_windows:
            command += _driver_dependent_dlls(
                folder / layout.PRIVATE_FOLDER / section.folder, receipt
            )
        outcome = run_child(command, variables, folder, _LOAD_TEST_TIMEOUT_SECONDS)
        kind, *details = outcome.reports[-1] if outcome.reports else ("",)
        if kind == "done":
            continue
        group = next((group for group in section.groups if [group.id] == details[:1]), None)
        if not group:
            raise LibshimError(
                "load-test-failed",
                f"cannot test the fix, because `{executable}` {outcome.exit_description}",
                cause=outcome.output.decode(errors="replace").strip().rpartition("\n")[2] or None,
                hint="the environment is as it was. Check that its Python can `import ctypes`.",
            )
        if group.is_carried:
            continue
        complaint = details[1] if kind == "failed" else f"the process {outcome.exit_description}"
        culprit = _dependency_named_in(complaint, section) or group
        raise LoadTestError(section.consumer, culprit.names, complaint)


def _dependency_named_in(complaint: str, section: Section) -> Group | None:
    """Returns the dependency that lacks a symbol. Another copy of it may suit the same user."""
    path, is_undefined, _ = complaint.partition(": undefined symbol")
    if not is_undefined:
        return None
    for group in section.groups:
        if group.is_needed and not group.is_carried and Path(path).name in group.names:
            return group
    return None


def _driver_dependent_dlls(folder: Path, receipt: Receipt) -> list[str]:
    """The DLLs that cannot load without it. Windows does not say which file it missed."""
    inspector, needs = Inspector(), {}
    for name in list_names(folder):
        with suppress(BadBinary):
            needs[name.lower()] = {need.lower() for need in inspector.read(folder / name).needed}
    driver = tuple(start.lower() for start in receipt.driver)
    found = {need: need for names in needs.values() for need in names if need.startswith(driver)}
    while more := {
        n: found[need] for n in needs.keys() - found for need in needs[n] if need in found
    }:
        found |= more
    return [f"{name}={found[name]}" for name in sorted(found.keys() & needs.keys())]
