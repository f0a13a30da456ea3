"""Needs that the user names or a run shows, because only the running program knows of them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from libshim.formats.options import format_need
from libshim.knowledge import Knowledge
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list
from libshim.model.forward_compatibility import DRIVER_NAMES
from libshim.model.names import compile_globs, is_name_for_library, library_filename, library_stem
from libshim.model.need import Consumer, Need
from libshim.model.options import Options
from libshim.model.system_files import program_at
from libshim.needs.program_names import PROGRAM_NAME


def require_library_name(name: str, flag: str, knowledge: Knowledge) -> None:
    """Raise `InputError` unless a flag's value is the name of a library that may be provided."""
    if not re.fullmatch(r"\w[\w.+-]{0,200}", name, re.ASCII):
        raise InputError(
            "bad-usage",
            f"`{flag}` takes a library's file name, and `{name}` is not one",
            hint="write a name such as `libcudnn.so.8`. A folder goes with `--search`.",
        )
    filename = library_filename(name, "linux")
    if not knowledge.can_provide(filename):
        title = knowledge.family_of(filename).title
        hint = "ask the machine's administrator to install or update it."
        if filename in DRIVER_NAMES:
            hint = f"for a driver that is too old, run `libshim fix` without `{flag}`. Or {hint}"
        message = f"`{name}` is part of the {title}, which `{flag}` cannot provide"
        raise InputError("bad-usage", message, hint=hint)


def require_program_name(name: str, knowledge: Knowledge) -> None:
    """Raise `InputError` unless `--need` has named a program that may be provided."""
    if not PROGRAM_NAME.fullmatch(name):
        raise InputError(
            "bad-usage",
            f"`--need` takes a program's name after `bin/`, and `{name}` is not one",
            hint="write it as in `--need pytesseract:bin/tesseract`.",
        )
    if not knowledge.programs.can_provide(name):
        raise InputError(
            "bad-usage",
            f"libshim never provides `{name}`, which has to be the machine's own",
            hint="ask the machine's administrator for it, or put its folder on `PATH`.",
        )


def require_system_path(path: str, knowledge: Knowledge) -> None:
    """Raise `InputError` unless `--need` has named a full path that may be provided."""
    if program := program_at(path):
        require_program_name(program, knowledge)
    if compile_globs(knowledge.data.system_files.never_provided).match(path):
        raise InputError(
            "bad-usage",
            f"libshim never provides `{path}`, which has to be the machine's own",
            hint="ask the machine's administrator for it.",
        )


def add_needs_and_helpers(consumer: Consumer, named: Sequence[Need]) -> Consumer:
    """Return a consumer that also has the `named` needs, with the programs among its helpers."""
    consumer = add_helpers(consumer, [need for need in named if need.is_helper])
    return add_named_needs(consumer, [need for need in named if not need.is_helper])


def add_helpers(consumer: Consumer, helpers: Sequence[Need]) -> Consumer:
    """Return a consumer that also starts these programs.

    One that was named or observed takes the place of a guess that it would satisfy.
    """
    names = {need.name for need in helpers}
    kept = [need for need in consumer.helpers if names.isdisjoint(need.names)]
    owned = [replace(need, owner=consumer.name) for need in helpers]
    return replace(consumer, helpers=(*kept, *owned))


def add_named_needs(consumer: Consumer, named: Sequence[Need]) -> Consumer:
    """Return a consumer that also has the `named` needs, none of which is a helper program.

    Where it has a need of such a name already, the rest of what that need says is kept.
    """
    if consumer.cpu_only or not named:
        return consumer
    opener = next((need.opener for need in consumer.needs if need.opener), None)
    needs = {need.name: need for need in consumer.needs}
    for need in named:
        new = Need(need.name, need.required, kind=need.kind, alternatives=need.alternatives)
        if need.kind == "library":
            new = replace(new, opener=opener, uses_find_library=need.uses_find_library)
        known = needs.get(need.name, new)
        needs[need.name] = replace(
            known,
            origin="named",
            alternatives=tuple(dict.fromkeys((*need.alternatives, *known.alternatives))),
            required=known.required or need.required,
            is_offered=known.is_offered or need.is_offered,
            is_vital=known.is_vital or need.is_vital,
            serves=known.serves or need.serves,
            module=known.module or need.module,
        )
    return replace(consumer, needs=tuple(needs.values()))


def mark_observed_needs(consumer: Consumer, needs: Sequence[Need]) -> Consumer:
    """Return a consumer whose needs say which of them a run has shown."""
    observed = set()
    for need in needs:
        if need.origin == "observed" and need.owner in ("", consumer.name):
            observed.add(need.name)
    marked = []
    for need in consumer.needs:
        if need.name in observed:
            need = replace(need, origin="observed")
        marked.append(need)
    return replace(consumer, needs=tuple(marked))


def is_obsolete_need(need: Need, asked_for: Collection[str]) -> bool:
    """Say whether a need was saved for an earlier build of a package that now asks for others."""
    if need.name in asked_for:
        return False
    if need.is_evident is None:
        return library_stem(need.name) in map(library_stem, asked_for)
    return need.is_evident


def remove_forgotten_needs(
    saved: Options, forget: Sequence[Need], linked: Sequence[Need]
) -> Options:
    """Return saved options without the needs that `--forget` names.

    `--forget` may also name a need that the last fix has `linked`. Anything else is an error.
    """
    known = [*saved.needs, *linked]
    for pattern in forget:
        if not any(is_forgotten(need, [pattern]) for need in known):
            raise _not_remembered_error(pattern, known)
    remaining = [need for need in saved.needs if not is_forgotten(need, forget)]
    return replace(saved, needs=tuple(remaining))


def is_forgotten(need: Need, forget: Sequence[Need]) -> bool:
    """Say whether `--forget` names a need, in any form that `--need` takes."""
    for pattern in forget:
        if pattern.is_helper and not need.is_helper:
            continue
        if pattern.owner in ("", need.owner) and is_name_for_library(pattern.name, need.name):
            return True
    return False


def _not_remembered_error(pattern: Need, known: Sequence[Need]) -> InputError:
    """Return the error for a `--forget` that names none of the `known` needs."""
    hint = "leave `--forget` out."
    if known:
        choices = dict.fromkeys(map(format_need, known))
        hint = f"give one of {format_name_list(choices, most=10)}."
    return InputError("bad-usage", f"no `--need {format_need(pattern)}` is remembered", hint=hint)
