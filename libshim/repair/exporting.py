"""What `export` and `lock` both check before they record a fix for another machine."""

from pathlib import Path

from libshim.formats.bundle_manifest import BundledFile
from libshim.host.folders import is_same_file
from libshim.loader.copies import find_copies
from libshim.model.errors import LibshimError
from libshim.repair.target_state import TargetState
from libshim.shims.installed import Shim
from libshim.store import Prefix, StoreEntry, prefix_containing


def require_sound_shim(target_state: TargetState, verb: str) -> Shim:
    """Return a target's shim, or raise `LibshimError` if it has none or that is out of date.

    `verb` says what was to be done with the fix, such as "export".
    """
    path = target_state.target.path
    hint = f"run `{target_state.request.as_fix_command()}` first."
    if not target_state.shim:
        raise LibshimError("no-shim", f"`{path}` has no fix to {verb}", hint=hint)
    if problems := target_state.shim.list_problems():
        message = f"the fix of `{path}` is out of date"
        raise LibshimError("stale-shim", message, cause=problems[0], hint=hint)
    return target_state.shim


def list_used_prefixes(shim: Shim, consumer: str) -> list[tuple[Prefix, dict[str, str]]]:
    """Return each prefix that a consumer uses, with the file name behind each of its links."""
    section = shim.find_section(consumer)
    if not section:
        return []
    used: dict[Path, tuple[Prefix, dict[str, str]]] = {}
    for helper in section.helpers:
        if prefix := prefix_containing(shim.place.from_recorded_path(helper.source)):
            used.setdefault(prefix.root, (prefix, {}))
    for link in section.links:
        source = shim.place.from_recorded_path(link.source)
        if prefix := prefix_containing(source):
            _, libraries = used.setdefault(prefix.root, (prefix, {}))
            libraries[link.path] = source.name
    return list(used.values())


def is_this_machines_runtime(name: str, source: Path, target_state: TargetState) -> bool:
    """Say whether a linked file is a general library that this machine's loader finds by itself.

    The newer of two C++ runtimes is one. The next machine has its own two to pick from.
    """
    if target_state.loader.knowledge.family_of(name).kind != "general":
        return False
    copies = find_copies(name, target_state.loader)
    return any(is_same_file(copy.binary.path, source) for copy in copies)


def require_unchanged_in_store(source: Path, file: BundledFile, entry: StoreEntry | None) -> None:
    """Raise `LibshimError` if a file in the store no longer has the hash that it was stored with.

    `entry` is the one that holds it. A new hash would otherwise vouch for whatever has happened
    to the file since.
    """
    if not entry:
        return
    stored = entry.files.get(source.relative_to(entry.directory).as_posix())
    if stored and stored.sha256 not in (None, file.sha256):
        raise LibshimError(
            "broken-file",
            f"`{source}` has changed since it was put in the store",
            hint=f"delete `{source.parent}`, then run `libshim fix` again.",
        )
