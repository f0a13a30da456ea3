"""Lets one environment hold a fix for each kind of machine that shares it."""

from contextlib import suppress
from pathlib import Path

import msgspec

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.formats.pointer import Pointer
from libshim.formats.receipt import Receipt, read_receipt
from libshim.host.folders import glob_sorted
from libshim.model.versions import Version, newest_glibc_version
from libshim.shims import layout
from libshim.shims.hook import staleness, system_libraries
from libshim.shims.hook.startup import machine_kind


def build_pointer(generation: Path, receipt: Receipt) -> Pointer:
    """Return the pointer that gives this kind of machine a new generation.

    Every other machine keeps what it has, unless all the packages that it was made for are gone.
    """
    root = generation.parent
    before = Pointer.read(root / layout.POINTER_FILE)
    own_kind = machine_kind()
    by_kind = {own_kind: generation.name}
    for kind, name in before.by_machine_kind.items():
        if kind != own_kind and _is_still_applicable(root, name):
            by_kind[kind] = name
    default = generation.name
    if _must_keep_default(before, root, by_kind):
        default = before.default
    modules = _modules_of(receipt)
    for name in {default, *by_kind.values()} - {generation.name}:
        modules |= _modules_of(read_receipt(root / name))
    return Pointer(default, tuple(sorted(modules)), by_kind)


def glibc_needed_by(files: list[Path], inspector: Inspector) -> Version:
    """Return the oldest glibc that can load all these files, or `()` if any can."""
    wanted: list[str] = []
    for file in files:
        with suppress(BadBinary):
            for versions in inspector.read(file).wanted_versions.values():
                wanted += versions
    return newest_glibc_version(wanted)


def requires_newer_glibc(generation: Path) -> bool:
    """Say whether a generation needs a newer glibc than this machine's, by reading its files.

    Nothing else tells which machine a fix was made on, if that was before receipt format 3.
    """
    files = glob_sorted(generation, f"{layout.PRIVATE_FOLDER}/*/*.so*")
    return system_libraries.needs_newer_glibc({"glibc": glibc_needed_by(files, Inspector())})


def _must_keep_default(before: Pointer, root: Path, by_kind: dict[str, str]) -> bool:
    """Say whether the default has to stay, since machines with no fix of their own rely on it."""
    if not _is_still_applicable(root, before.default):
        return False
    if before.default in before.by_machine_kind.values():
        others = [name for kind, name in by_kind.items() if kind != machine_kind()]
        return before.default in others
    # An earlier release made the default. All that is known of the machine that it was made on is
    # that its kind has no line in the pointer.
    return machine_kind() in before.by_machine_kind or requires_newer_glibc(root / before.default)


def _is_still_applicable(root: Path, name: str) -> bool:
    """Say whether a generation has a receipt, and has not lost every package that it serves."""
    if not layout.is_generation_name(name):
        return False
    receipt = read_receipt(root / name)
    if not receipt:
        return False
    if not receipt.sections:
        return True
    for section in receipt.sections:
        if not staleness.describe_replaced_consumer(str(root / name), msgspec.to_builtins(section)):
            return True
    return False


def _modules_of(receipt: Receipt | None) -> set[str]:
    """Return the imports that a receipt serves."""
    modules: set[str] = set()
    if receipt:
        for section in receipt.sections:
            modules.update(section.modules)
    return modules
