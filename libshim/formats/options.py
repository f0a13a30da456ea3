"""Needs and options as text: on the command line, and in receipts, locks and bundles."""

from dataclasses import replace

import msgspec

from libshim.model.errors import InputError
from libshim.model.need import Need, NeedOrigin, helper_program_need, system_file_need
from libshim.model.options import LinkMode, Options
from libshim.model.system_files import SYSTEM_PATH

_HELPER_PREFIX = "bin/"


class StoredOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    """`Options` as a receipt or a bundle holds them. Each need is `PACKAGE:NAME`, or `NAME`."""

    search: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    # Those of `needs` that their package could be seen to ask for. Format 1 does not say.
    evident: tuple[str, ...] | None = None
    observed: tuple[str, ...] = ()  # Those of `needs` that a run has shown.
    programs: tuple[str, ...] = ()  # `CONSUMER:PROGRAM`: a child that needs that one's libraries.
    parents: tuple[str, ...] = ()  # Consumers with such a child that no command line names.
    aliases: dict[str, str] = {}
    link_mode: LinkMode | None = None


def parse_need(text: str) -> Need:
    """Return the need that `PACKAGE:NAME` names. With `NAME` alone, it has no owner yet.

    A helper program is `PACKAGE:bin/NAME`, and a file at a full path is `PACKAGE:/PATH`.
    """
    owner, _, name = text.rpartition(":")
    if SYSTEM_PATH.fullmatch(name):
        return system_file_need(name, owner, "named")
    if name.startswith(_HELPER_PREFIX):
        return helper_program_need(name.removeprefix(_HELPER_PREFIX), owner, "named")
    return Need(name, origin="named", owner=owner)


def format_need(need: Need) -> str:
    """Return a need as `--need` takes it."""
    name = need.name
    if need.is_helper and not need.is_system_file:
        name = _HELPER_PREFIX + name
    if need.owner:
        return f"{need.owner}:{name}"
    return name


def parse_alias(text: str) -> tuple[str, str]:
    """Return the two names of `WANTED=ACTUAL`."""
    wanted, _, actual = text.partition("=")
    if not actual:
        raise InputError(
            "bad-usage",
            f"`--alias {text}` does not say which file stands in",
            hint="write WANTED=ACTUAL, such as `--alias libcusolver.so.10=libcusolver.so.11`.",
        )
    return wanted, actual


def decode_options(stored: StoredOptions) -> Options:
    """Return stored options, with each need as a record."""
    return Options(
        search=stored.search,
        features=stored.features,
        needs=tuple(_decode_need(text, stored) for text in stored.needs),
        aliases=stored.aliases,
        link_mode=stored.link_mode,
    )


def _decode_need(text: str, stored: StoredOptions) -> Need:
    """Return one stored need, with all that the other stored lists say of it."""
    need = parse_need(text)
    origin: NeedOrigin = "observed" if text in stored.observed else "named"
    if need.is_helper and not need.is_system_file:
        return replace(need, origin=origin)
    prefix = f"{need.owner}:"
    programs = [entry.removeprefix(prefix) for entry in stored.programs if entry.startswith(prefix)]
    is_evident = None
    if stored.evident is not None:
        is_evident = text in stored.evident
    return replace(
        need,
        origin=origin,
        is_evident=is_evident,
        child_programs=tuple(programs),
        is_for_all_children=need.owner in stored.parents,
    )


def encode_options(options: Options) -> StoredOptions:
    """Return options as a receipt holds them."""
    evident = []
    observed = []
    programs = []
    parents = []
    for need in options.needs:
        if need.is_evident:
            evident.append(format_need(need))
        if need.origin == "observed":
            observed.append(format_need(need))
        for program in need.child_programs:
            programs.append(f"{need.owner}:{program}")
        if need.is_for_all_children:
            parents.append(need.owner)
    return StoredOptions(
        search=options.search,
        features=options.features,
        needs=tuple(map(format_need, options.needs)),
        evident=tuple(evident),
        observed=tuple(observed),
        programs=tuple(dict.fromkeys(programs)),
        parents=tuple(dict.fromkeys(parents)),
        aliases=dict(options.aliases),
        link_mode=options.link_mode,
    )
