"""Packages that are built against a stack, as flash-attn is against PyTorch."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import real_path
from libshim.model.findings import Finding
from libshim.model.names import compile_globs
from libshim.model.need import Consumer
from libshim.model.stack import Extensions
from libshim.needs.linked import glob_patterns, read_valid_binaries


def check_extension_compatibility(
    consumer: Consumer, stacks: Iterable[Consumer], inspector: Inspector
) -> Consumer:
    """One that was built for another release is left with no needs, since no library can help,
    and that release's libraries must never be loaded beside this one's."""
    own = {
        real_path(entry.path): entry.required for entry in consumer.entries if not entry.preloaded
    }
    for host in stacks:
        if not (host.stack and (extensions := host.stack.extensions)):
            continue
        is_hosts = compile_globs(extensions.libraries).match
        linking = [b for b in read_valid_binaries(own, inspector) if any(map(is_hosts, b.needed))]
        if not linking:
            continue
        paths = glob_patterns(host.location / extensions.folder, extensions.libraries)
        paths += consumer.distribution.binaries if consumer.distribution else own
        suppliers = list(read_valid_binaries(paths, inspector))
        lacks = {
            b.path: _find_missing_library_or_symbol(b, suppliers, extensions, inspector)
            for b in linking
        }
        # Some packages bring a build for each of several releases.
        for path, lack in lacks.items():
            if lack and (own[path] or all(lacks.values())):
                finding = _build_mismatch_finding(consumer, host, lack)
                return replace(consumer, entries=(), needs=(), built_with={}, notes=(finding,))
    return consumer


def _find_missing_library_or_symbol(
    binary: Binary, suppliers: Sequence[Binary], extensions: Extensions, inspector: Inspector
) -> str | None:
    """A library or a symbol of the stack's that it asks for in vain."""
    names = {supplier.path.name.lower() for supplier in suppliers}
    for name in filter(compile_globs(extensions.libraries).match, binary.needed):
        if name.lower() not in names:
            return name
    with suppress(BadBinary):  # A symbol table that cannot be read refutes nothing.
        absent = set(
            filter(re.compile(extensions.symbols).search, inspector.undefined_symbols(binary))
        )
        for supplier in suppliers:
            absent = absent and absent - inspector.exports(supplier)
        return min(absent, key=lambda symbol: (len(symbol), symbol), default=None)
    return None


def _build_mismatch_finding(consumer: Consumer, host: Consumer, lack: str) -> Finding:
    name = host.distribution.name if host.distribution else host.name
    requirements = consumer.distribution.requirements if consumer.distribution else ()
    pins = (re.match(rf"{name}[ (]*==([\w.+*]+)", text) for text in requirements)
    pinned = next((pin[1] for pin in pins if pin), None)
    own = consumer.distribution.name if consumer.distribution else consumer.name
    hint = f"install a build of `{own}` for {host.title}, or compile it again in this environment."
    built_for = f"another build of {name}"
    if pinned and f"{name} {pinned}" != host.title.partition("+")[0]:
        built_for = f"{name} {pinned}"
        hint = f"install `{name}=={pinned}`, or the release of `{own}` that goes with {host.title}."
    elif host.cpu_only:
        hint = f"install a GPU build of `{name}`, or a CPU build of `{own}`."
    message = f"{consumer.title} was built for {built_for}: {host.title} has no `{lack}`."
    return Finding("missing-symbol", "error", message, hint)
