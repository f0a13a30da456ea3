"""Reads manifests, and checks what each says of the others."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from libshim.formats.version import require_known_format
from libshim.host.folders import glob_sorted
from libshim.host.text import parse_toml, read_text, replace_no_break_spaces
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list
from libshim.model.names import compile_globs
from libshim.model.stack import FORMAT, Manifest, Stack

# The wheel carries the folder inside the package. A checkout has it beside the package.
_PACKAGE_FOLDER = Path(__file__).parent.parent
MANIFEST_DIRECTORY = (
    _PACKAGE_FOLDER if (_PACKAGE_FOLDER / "manifests").is_dir() else _PACKAGE_FOLDER.parent
) / "manifests"

T = TypeVar("T")


class ManifestError(InputError):
    """A mistake in a manifest. The text names the file and the key."""

    def __init__(self, path: Path, mistake: str) -> None:
        hint = "correct that file, or take it out of its folder."
        super().__init__("bad-manifest", f"cannot use `{path}`", cause=mistake, hint=hint)


def load_manifest_file(path: Path, shape: type[T]) -> T:
    return _convert_document(path, _read_document(path), shape)


def load_manifests(directory: Path, own: Sequence[Path] = ()) -> list[Manifest]:
    """The stacks, then the rows that belong to none, then those in the user's and the site's
    folders. Coming last, these cannot claim a name of the driver's or of glibc's."""
    manifests: dict[Path, Manifest] = {}
    for path in sorted(directory.glob("stacks/*.toml")):
        manifests[path] = _label_with_stack(load_manifest_file(path, Stack))
    for path in (directory / f"{name}.toml" for name in ("libraries", "packages", "aliases")):
        manifests[path] = load_manifest_file(path, Manifest)
    if paths := [path for folder in reversed(own) for path in glob_sorted(folder, "[!.]*.toml")]:
        manifests = _add_custom_manifests(manifests, paths)
    for path, mistake in _find_cross_manifest_errors(manifests):
        raise ManifestError(path, mistake)
    return list(manifests.values())


def _add_custom_manifests(
    shipped: Mapping[Path, Manifest], paths: Sequence[Path]
) -> dict[Path, Manifest]:
    """A stack replaces an earlier one of its name, unless others are built on that one."""
    from libshim.knowledge.restrictions import find_forbidden_values, walk_texts

    manifests, said = dict(shipped), set(walk_texts(msgspec.to_builtins(list(shipped.values()))))
    for path in paths:
        document = _read_document(path)
        is_stack = not document.keys() <= set(Manifest.__struct_fields__)
        manifest = _convert_document(path, document, Stack if is_stack else Manifest)
        for mistake in find_forbidden_values(document, said):
            raise ManifestError(path, mistake)
        if isinstance(manifest, Stack):
            manifest = _label_with_stack(manifest)
            for other, earlier in list(manifests.items()):
                if isinstance(earlier, Stack) and earlier.name == manifest.name:
                    if other.parent == path.parent or (other in shipped and not earlier.modules):
                        mistake = f"`name` is `{earlier.name}`, as in `{other}`: expected another"
                        raise ManifestError(path, mistake)
                    del manifests[other]
        manifests[path] = manifest
    return manifests


def _read_document(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
        document = parse_toml(replace_no_break_spaces(text))
    except (OSError, ValueError, RecursionError) as error:
        raise ManifestError(path, getattr(error, "strerror", None) or str(error)) from None
    hint = "upgrade libshim, or take that file out of its folder."
    require_known_format(document, FORMAT, path, hint)
    if "\N{REPLACEMENT CHARACTER}" in text and "\N{REPLACEMENT CHARACTER}" in str(document):
        raise ManifestError(path, "a value is not UTF-8: expected a file saved as UTF-8")
    return document


def _convert_document(path: Path, document: Mapping[str, Any], shape: type[T]) -> T:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        from libshim.knowledge.schema import explain_validation_error

        raise ManifestError(path, explain_validation_error(error, shape)) from None


def _label_with_stack(stack: Stack) -> Stack:
    return replace(
        stack,
        family=tuple(replace(family, stack=stack.name) for family in stack.family),
        toolkit=stack.toolkit and replace(stack.toolkit, title=stack.title),
    )


def _find_cross_manifest_errors(manifests: Mapping[Path, Manifest]) -> Iterator[tuple[Path, str]]:
    """Of two that clash, the later is at fault."""
    families = {family.id: family for manifest in manifests.values() for family in manifest.family}
    stacks = {manifest.name for manifest in manifests.values() if isinstance(manifest, Stack)}
    never = [family for family in families.values() if family.kind in ("driver", "system")]
    is_administrators = compile_globs(p for f in never for p in f.linux + f.windows).match
    owners: dict[tuple[str, str], Path] = {}
    for path, manifest in manifests.items():
        modules = manifest.modules if isinstance(manifest, Stack) else ()
        for claim in (*(("id", f.id) for f in manifest.family), *(("modules", m) for m in modules)):
            if claim in owners:
                yield path, f"`{claim[0]}` has `{claim[1]}`, as `{owners[claim]}` already does"
            owners[claim] = path
        for key, word in _family_references(manifest):
            name = re.sub(r"\{(toolkit|declared)\}", "0", word)
            is_file = "open" in key and re.fullmatch(r"[^{]+\.(so(\.[\w.]+)?|dll)", name)
            if word not in families and not is_file:
                yield path, f"`{key}` has `{word}`: expected the `id` of a family"
            elif key == "families" and families[word] in never:
                yield path, f"`{key}` has `{word}`, which only an administrator can provide"
        for name in (name for alias in manifest.alias for name in (*alias.wanted, *alias.actual)):
            if is_administrators(name):
                yield path, f"`alias` has `{name}`, which only an administrator can provide"
        for name in set(manifest.uses) - stacks if isinstance(manifest, Stack) else ():
            yield (
                path,
                f"`uses` has `{name}`: expected one of {format_name_list(sorted(stacks), most=50)}",
            )


def _family_references(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Each key that names a family, with what it says."""
    yield from (("uses", use.family) for family in manifest.family for use in family.uses)
    yield from (("families", family) for row in manifest.package for family in row.families)
    if not isinstance(manifest, Stack):
        return
    yield from (("minimums", family) for family in manifest.minimums)
    yield from (("declared_minimums", family) for family in manifest.declared_minimums)
    yield from (("families", name) for name in (manifest.tools.families if manifest.tools else ()))
    for files in manifest.files.values():
        yield from (("opens", entry) for entry in files.opens)
        yield from (("may_open", entry) for entry in files.may_open)
