"""Reads libshim's manifests, and the user's and the site's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from libshim.formats.version import require_known_format
from libshim.host.folders import glob_sorted
from libshim.host.text import parse_toml, read_text, replace_no_break_spaces
from libshim.knowledge.consistency import find_cross_manifest_errors
from libshim.model.errors import InputError
from libshim.model.stack import FORMAT, Manifest, Stack

# The wheel carries the folder inside the package. A checkout has it beside the package.
_PACKAGE_FOLDER = Path(__file__).parent.parent
MANIFEST_DIRECTORY = _PACKAGE_FOLDER / "manifests"
if not MANIFEST_DIRECTORY.is_dir():
    MANIFEST_DIRECTORY = _PACKAGE_FOLDER.parent / "manifests"

T = TypeVar("T")


class ManifestError(InputError):
    """A mistake in a manifest. The text names the file and the key."""

    def __init__(self, path: Path, mistake: str) -> None:
        hint = "correct that file, or take it out of its folder."
        super().__init__("bad-manifest", f"cannot use `{path}`", cause=mistake, hint=hint)


def load_manifest_file(path: Path, shape: type[T]) -> T:
    return _convert_document(path, _read_document(path), shape)


def load_manifests(directory: Path, custom_folders: Sequence[Path] = ()) -> list[Manifest]:
    """Return the stacks, then the rows that belong to none, then the user's and the site's own.

    Coming last, a custom manifest cannot claim a name of the driver's or of glibc's.
    """
    manifests: dict[Path, Manifest] = {}
    for path in sorted(directory.glob("stacks/*.toml")):
        manifests[path] = _label_with_stack(load_manifest_file(path, Stack))
    for name in ("libraries", "packages", "aliases"):
        path = directory / f"{name}.toml"
        manifests[path] = load_manifest_file(path, Manifest)

    custom_paths = []
    for folder in reversed(custom_folders):
        custom_paths += glob_sorted(folder, "[!.]*.toml")
    if custom_paths:
        manifests = _add_custom_manifests(manifests, custom_paths)

    for path, mistake in find_cross_manifest_errors(manifests):
        raise ManifestError(path, mistake)
    return list(manifests.values())


def _add_custom_manifests(
    shipped: Mapping[Path, Manifest], paths: Sequence[Path]
) -> dict[Path, Manifest]:
    """Return the shipped manifests followed by those at `paths`, which are restricted."""
    from libshim.knowledge.restrictions import find_forbidden_values, walk_texts

    manifests = dict(shipped)
    shipped_texts = set(walk_texts(msgspec.to_builtins(list(shipped.values()))))
    for path in paths:
        document = _read_document(path)
        is_stack = not document.keys() <= set(Manifest.__struct_fields__)
        shape = Stack if is_stack else Manifest
        manifest = _convert_document(path, document, shape)
        for mistake in find_forbidden_values(document, shipped_texts):
            raise ManifestError(path, mistake)
        if isinstance(manifest, Stack):
            manifest = _label_with_stack(manifest)
            _remove_replaced_stacks(manifests, manifest.name, path, shipped)
        manifests[path] = manifest
    return manifests


def _remove_replaced_stacks(
    manifests: dict[Path, Manifest], name: str, path: Path, shipped: Mapping[Path, Manifest]
) -> None:
    """Remove the earlier stacks of the name that the one at `path` has.

    Raise `ManifestError` if one is in the same folder, or is a shipped one that others are built
    on, such as a toolkit.
    """
    for earlier_path, earlier in list(manifests.items()):
        if not isinstance(earlier, Stack) or earlier.name != name:
            continue
        is_in_same_folder = earlier_path.parent == path.parent
        is_built_on = earlier_path in shipped and not earlier.modules
        if is_in_same_folder or is_built_on:
            mistake = f"`name` is `{name}`, as in `{earlier_path}`: expected another"
            raise ManifestError(path, mistake)
        del manifests[earlier_path]


def _read_document(path: Path) -> dict[str, Any]:
    """Parse a manifest's TOML, and check its format version and its encoding."""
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
    """Convert a parsed document to records of type `shape`, or raise `ManifestError`."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        from libshim.knowledge.schema import explain_validation_error

        raise ManifestError(path, explain_validation_error(error, shape)) from None


def _label_with_stack(stack: Stack) -> Stack:
    """Return a stack whose families carry its name, and whose toolkit carries its title."""
    families = tuple(replace(family, stack=stack.name) for family in stack.family)
    toolkit = stack.toolkit
    if toolkit:
        toolkit = replace(toolkit, title=stack.title)
    return replace(stack, family=families, toolkit=toolkit)
