"""A program, a library or a folder of them, as one consumer."""

from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer, ConsumerBinary, Need


def build_program_consumer(loader: Loader) -> Consumer:
    """A library that another binary links is judged through that one, whose search paths it
    inherits. The other libraries in a program's folder are taken for plugins."""
    target = loader.target
    binaries = [loader.inspector.read(path) for path in target.binaries]
    linked = {name.lower() for binary in binaries for name in binary.needed}
    roots = [b for b in binaries if (b.soname or b.path.name).lower() not in linked] or binaries
    programs = [b for b in roots if b.interpreter or b.path.suffix.lower() == ".exe"] or roots
    return Consumer(
        name=target.path.name,
        location=target.path,
        entries=tuple(ConsumerBinary(binary.path, binary in programs) for binary in roots),
        needs=tuple(
            Need(name, is_required and binary in programs, opener=binary.path)
            for binary in roots
            for name, is_required in binary.deferred_needs.items()
        ),
        built_with=loader.knowledge.infer_toolkit_versions(
            name for binary in programs for name in binary.needed
        ),
    )
