"""A program, a library or a folder of them, as one consumer."""

from libshim.binaries.record import Binary
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.needs.package_files import list_linked_names


def build_program_consumer(loader: Loader) -> Consumer:
    """Return the one consumer of a target that is a binary or a folder of binaries.

    A library that another binary links is judged through that one, whose search paths it
    inherits. The other libraries in a program's folder are taken for plugins, and are optional.
    """
    target = loader.target
    binaries = [loader.inspector.read(path) for path in target.binaries]
    roots = _select_unlinked(binaries) or binaries
    required_roots = list(filter(_is_run_by_users, roots)) or roots

    entries = []
    needs = []
    for binary in roots:
        is_required = binary in required_roots
        entries.append(ConsumerBinary(binary.path, is_required))
        for name, is_name_required in binary.deferred_needs.items():
            needs.append(Need(name, is_name_required and is_required, opener=binary.path))
    loaded_names = _list_loaded_names(required_roots, loader)
    return Consumer(
        name=target.path.name,
        location=target.path,
        entries=tuple(entries),
        needs=tuple(needs),
        built_with=loader.knowledge.infer_toolkit_versions(loaded_names),
    )


def _list_loaded_names(binaries: list[Binary], loader: Loader) -> list[str]:
    """Return the names that these binaries link, and that their programs' libraries do in turn.

    llama.cpp's programs reach CUDA only through a library of their own.
    """
    names = list(list_linked_names(binaries))
    for binary in binaries:
        if binary.interpreter:
            names += [lookup.name for lookup in loader.start_child(binary.path).lookups[1:]]
    return names


def _select_unlinked(binaries: list[Binary]) -> list[Binary]:
    """Return the binaries that none of the others links."""
    linked = {name.lower() for name in list_linked_names(binaries)}
    unlinked = []
    for binary in binaries:
        name = binary.soname or binary.path.name
        if name.lower() not in linked:
            unlinked.append(binary)
    return unlinked


def _is_run_by_users(binary: Binary) -> bool:
    """Say whether a binary is a program, or an add-on that is the point of a Node.js package."""
    return bool(binary.interpreter) or binary.path.suffix.lower() in (".exe", ".node")
