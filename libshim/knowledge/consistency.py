"""Checks what each manifest says of the others."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from libshim.model.family import Family
from libshim.model.formatting import format_name_list
from libshim.model.names import compile_globs
from libshim.model.stack import Manifest, Stack

_ADMINISTRATOR_KINDS = ("driver", "system")  # Families that only an administrator can provide.


def find_cross_manifest_errors(manifests: Mapping[Path, Manifest]) -> Iterator[tuple[Path, str]]:
    """Yield each clash or bad reference among manifests, with the file that is at fault.

    Of two that clash, the later is at fault.
    """
    families: dict[str, Family] = {}
    stack_names = set()
    for manifest in manifests.values():
        for family in manifest.family:
            families[family.id] = family
        if isinstance(manifest, Stack):
            stack_names.add(manifest.name)
    administrator_files = _administrator_file_pattern(families)

    owners: dict[tuple[str, str], Path] = {}
    for path, manifest in manifests.items():
        for key, value in _unique_values(manifest):
            if owner := owners.get((key, value)):
                yield path, f"`{key}` has `{value}`, as `{owner}` already does"
            owners[key, value] = path
        for mistake in _check_family_references(manifest, families):
            yield path, mistake
        for mistake in _check_aliases(manifest, administrator_files):
            yield path, mistake
        for mistake in _check_used_stacks(manifest, stack_names):
            yield path, mistake


def _administrator_file_pattern(families: Mapping[str, Family]) -> re.Pattern[str]:
    """Return an expression for the names of the files that only an administrator can provide."""
    patterns: list[str] = []
    for family in families.values():
        if family.kind in _ADMINISTRATOR_KINDS:
            patterns += family.linux + family.windows
    return compile_globs(patterns)


def _unique_values(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each family id and module, which no other manifest may repeat."""
    for family in manifest.family:
        yield "id", family.id
    if isinstance(manifest, Stack):
        for module in manifest.modules:
            yield "modules", module


def _check_family_references(manifest: Manifest, families: Mapping[str, Family]) -> Iterator[str]:
    """Yield a message for each family that is named but unknown, or that cannot be provided."""
    for key, value in _family_references(manifest):
        names_a_file = key in ("opens", "may_open") and _is_library_file_name(value)
        if value not in families and not names_a_file:
            yield f"`{key}` has `{value}`: expected the `id` of a family"
        elif key == "families" and families[value].kind in _ADMINISTRATOR_KINDS:
            yield f"`{key}` has `{value}`, which only an administrator can provide"


def _is_library_file_name(template: str) -> bool:
    """Say whether a text is a library's file name once its version fields are filled in."""
    name = re.sub(r"\{(toolkit|declared)\}", "0", template)
    return bool(re.fullmatch(r"[^{]+\.(so(\.[\w.]+)?|dll)", name))


def _family_references(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield each key that names a family, with its value."""
    for family in manifest.family:
        for use in family.uses:
            yield "uses", use.family
    for row in manifest.package:
        for family_id in row.families:
            yield "families", family_id
    if not isinstance(manifest, Stack):
        return
    for family_id in manifest.minimums:
        yield "minimums", family_id
    for family_id in manifest.declared_minimums:
        yield "declared_minimums", family_id
    if manifest.tools:
        for family_id in (*manifest.tools.families, *manifest.tools.extras):
            yield "families", family_id
    for files in manifest.files.values():
        for entry in files.opens:
            yield "opens", entry
        for entry in files.may_open:
            yield "may_open", entry


def _check_aliases(manifest: Manifest, administrator_files: re.Pattern[str]) -> Iterator[str]:
    """Yield a message for each name in an alias that only an administrator can provide."""
    for alias in manifest.alias:
        for name in (*alias.wanted, *alias.actual):
            if administrator_files.match(name):
                yield f"`alias` has `{name}`, which only an administrator can provide"


def _check_used_stacks(manifest: Manifest, stack_names: set[str]) -> Iterator[str]:
    """Yield a message for each unknown stack that a stack says it uses."""
    if not isinstance(manifest, Stack):
        return
    for name in set(manifest.uses) - stack_names:
        known_names = format_name_list(sorted(stack_names), most=50)
        yield f"`uses` has `{name}`: expected one of {known_names}"
