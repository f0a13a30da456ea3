"""Gives a consumer its helper programs, each through a wrapper that sets what it alone needs."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from libshim.formats.receipt import Helper, Variable
from libshim.host.folders import glob_sorted
from libshim.model.need import Consumer
from libshim.model.plan import HelperPlan
from libshim.model.programs import ProgramRules
from libshim.model.system_files import program_at
from libshim.needs.program_names import list_named_programs
from libshim.shims.launcher import format_launcher_script
from libshim.shims.placement import Placement
from libshim.store import Prefix, prefix_containing
from libshim.store.program_launch import ProgramLaunch, describe_launch, describe_windows_launch


def build_helpers(
    consumer: Consumer, plans: Iterable[HelperPlan], place: Placement, rules: ProgramRules
) -> tuple[Helper, ...]:
    """Return a consumer's planned programs, and those others of their packages that it names.

    pdf2image stops at `pdfinfo`, and would next miss `pdftoppm`.
    """
    helpers = {}
    for plan in plans:
        if not plan.file:
            continue
        prefix = prefix_containing(plan.file)
        if not prefix:
            helpers[plan.name] = _helper_in_environment(plan.name, plan.file, place)
            row = rules.find_row(plan.name)
            for name in list_named_programs(consumer.location, row.names if row else ()):
                sibling = plan.file.with_name(plan.file.name.replace(plan.name, name))
                if sibling.is_file():
                    helpers.setdefault(name, _helper_in_environment(name, sibling, place))
            continue
        if program_at(plan.name):
            helpers[plan.name] = _helper_in_prefix(plan.name, plan.file, prefix)
            continue
        if plan.need.is_system_file:
            helpers[plan.name] = Helper(plan.name, str(plan.file), prefix.packages[0])
            continue
        helpers[plan.name] = _helper_in_prefix(plan.name, plan.file, prefix)
        siblings = _list_siblings(plan.file, prefix, rules)
        for name in list_named_programs(consumer.location, siblings):
            if program := prefix.find_program(name):
                helpers.setdefault(name, _helper_in_prefix(name, program, prefix))
    return tuple(helpers[name] for name in sorted(helpers))


def _list_siblings(program: Path, prefix: Prefix, rules: ProgramRules) -> list[str]:
    """Return the programs of a program's package, and the well-known ones that came with it.

    Debian spreads MariaDB's over four packages.
    """
    names = prefix.list_programs_of(prefix.package_of(program))
    known = set(rules.list_known()).difference(rules.everyday_words, rules.never_inferred)
    for package in prefix.packages:
        names += [name for name in prefix.list_programs_of(package) if name in known]
    return names


def build_home_variables(helpers: Iterable[Helper], rules: ProgramRules) -> list[Variable]:
    """Return a variable such as `JAVA_HOME` for each helper in a prefix that is found by one."""
    variables = []
    for helper in helpers:
        row = rules.find_row(helper.name)
        prefix = prefix_containing(Path(helper.source)) if row and row.variable else None
        if not (row and prefix):
            continue
        folders = []
        is_windows = helper.source.endswith(".exe")
        root = prefix.root / "Library" if is_windows else prefix.root
        for pattern in row.folders:
            folders += [each for each in glob_sorted(root, pattern) if each.is_dir()]
        if folders:
            own_program = f"{helper.name}.exe" if is_windows else f"/usr/bin/{helper.name}"
            variables.append(Variable(row.variable, str(folders[0]), unless_files=(own_program,)))
    return variables


def _helper_in_environment(name: str, program: Path, place: Placement) -> Helper:
    """Return one of the environment's own programs. On Windows a link would not find its DLLs."""
    wrapper = ""
    if program.suffix == ".exe":
        wrapper = _format_wrapper(describe_windows_launch(program, place.target.path, {}))
    return Helper(name, place.to_recorded_path(program), wrapper=wrapper)


def _helper_in_prefix(name: str, program: Path, prefix: Prefix) -> Helper:
    wrapper = _format_wrapper(describe_launch(program, prefix))
    return Helper(name, str(program), prefix.package_of(program), wrapper)


def _format_wrapper(launch: ProgramLaunch) -> str:
    """Return the lines of a script that does what `ProgramLaunch.apply_to` does."""
    if launch.command[0].endswith(".exe"):
        return format_launcher_script(launch)
    lines = []
    for name, value in launch.defaults.items():
        lines.append(f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(value)}')
    for name, value in launch.prepended.items():
        lines.append(f'export {name}={shlex.quote(value)}"${{{name}:+:${name}}}"')
    for name, value in launch.appended.items():
        lines.append(f'export {name}="${{{name}:+${name}:}}"{shlex.quote(value)}')
    lines.append(f'exec {shlex.join(launch.command)} "$@"')
    return "\n".join(["#!/bin/sh", "# Written by libshim.", *lines, ""])
