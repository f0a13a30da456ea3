"""Decides what a named need is: a library, a toolkit's file, or a helper program."""

from dataclasses import replace

from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.names import library_filename, library_stem
from libshim.model.need import Need
from libshim.needs.named import require_program_name
from libshim.needs.owners import NeedOwners


def classify_need(need: Need, loader: Loader, owners: NeedOwners | None) -> Need:
    """Return a named need with its kind, and with `zbar` spelt out as `libzbar.so`.

    A target that is a program has no `owners`.
    """
    system = loader.target.platform.system
    if need.is_system_file and system == "linux":
        return need
    kind = loader.knowledge.family_of(need.name).need_kind
    if kind != "library":
        return replace(need, kind=kind, is_helper=False)
    if need.is_system_file:
        raise InputError(
            "bad-usage",
            f"libshim provides files such as `{need.name}` only on Linux",
            hint="get the file, and tell your code where it is.",
        )
    if need.is_helper:
        return need
    if _means_a_program(need, loader, owners):
        require_program_name(need.name, loader.knowledge)
        return replace(need, kind="program", is_helper=True)
    return replace(need, name=library_filename(need.name, system))


def _means_a_program(need: Need, loader: Loader, owners: NeedOwners | None) -> bool:
    """Say whether a bare word such as `tesseract` stands for a program, and not for its library."""
    word = need.name
    if library_stem(word) != word:
        return False
    if owners and owners.asks_for_library(need.owner, word):
        return False
    knowledge = loader.knowledge
    if word in knowledge.known_programs and word not in knowledge.programs.also_libraries:
        return True
    # Among all of an environment's packages, some have any word in their source by chance.
    return bool(owners and need.owner and owners.list_starters(need.owner, word))
