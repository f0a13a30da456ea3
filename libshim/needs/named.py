"""Libraries that the user names, because only the running program knows that it wants them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec

from libshim.knowledge import Knowledge
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list
from libshim.model.names import is_name_for_library, library_filename, library_stem
from libshim.model.need import Consumer, Need
from libshim.model.options import Options


def split_need(text: str) -> tuple[str, str]:
    """`PACKAGE:NAME`, or `NAME` with an empty package."""
    package, _, name = text.rpartition(":")
    return package, name


def require_library_name(name: str, flag: str, knowledge: Knowledge) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,200}", name, re.ASCII):
        raise InputError(
            "bad-usage",
            f"`{flag}` takes a library's file name, and `{name}` is not one",
            hint="write a name such as `libcudnn.so.8`. A folder goes with `--search`.",
        )
    if (family := knowledge.family_of(library_filename(name, "linux"))).kind in (
        "driver",
        "system",
    ):
        raise InputError(
            "bad-usage",
            f"`{name}` is part of the {family.title}, which libshim never replaces",
            hint="ask the machine's administrator to install or update it.",
        )


def add_named_needs(consumer: Consumer, names: Sequence[str]) -> Consumer:
    if consumer.cpu_only or not names:
        return consumer
    opener = next((need.opener for need in consumer.needs if need.opener), None)
    needs = {need.name: need for need in consumer.needs}
    for name in names:
        needs[name] = replace(
            needs.get(name, Need(name, opener=opener)), required=True, known_as="named"
        )
    return replace(consumer, needs=tuple(needs.values()))


def is_obsolete_need(need: str, asked_for: Collection[str], remembered: Options) -> bool:
    """It was named for an earlier build of a package, which now asks for these."""
    name = split_need(need)[1]
    if name in asked_for or need not in remembered.needs:
        return False
    if remembered.evident is None:
        return library_stem(name) in map(library_stem, asked_for)
    return need in remembered.evident


def remove_forgotten_needs(
    options: Options, words: Sequence[str], links: Sequence[str] = ()
) -> Options:
    """Returns the options without the needs that `--forget` names, in any form that `--need` takes.

    It may also name one of the last fix's `links`, each of which is `PACKAGE:NAME`.
    """
    saved = options.needs
    known = list(dict.fromkeys([*saved, *links]))
    for word in words:
        if not any(is_forgotten(need, [word]) for need in known):
            hint = (
                f"give one of {format_name_list(known, most=10)}."
                if known
                else "leave `--forget` out."
            )
            raise InputError("bad-usage", f"no `--need {word}` is remembered", hint=hint)
    left = (need for need in saved if not is_forgotten(need, words))
    return msgspec.structs.replace(options, needs=tuple(left))


def is_forgotten(need: str, words: Sequence[str]) -> bool:
    owner, name = split_need(need)
    return any(
        package in ("", owner) and is_name_for_library(word, name)
        for package, word in map(split_need, words)
    )
