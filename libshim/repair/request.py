"""What the user asked for, checked before anything is done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast, get_args

from libshim.binaries.inspector import Inspector
from libshim.formats.options import format_need
from libshim.host import Host
from libshim.knowledge import Knowledge
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list, quote_for_shell
from libshim.model.need import Need
from libshim.model.options import LinkMode, Options
from libshim.model.target import Target
from libshim.needs.import_record import ImportRecord
from libshim.needs.named import require_library_name, require_program_name, require_system_path
from libshim.needs.scripts import ANY_SCRIPT
from libshim.targets.locate import locate_target


@dataclass(frozen=True)
class Request:
    """A command's target and flags, with the machine and the knowledge to act on them."""

    target: str | None = None
    conda_name: str | None = None
    module: str | None = None  # The one package or module of the target that the user has named.
    search: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()  # Those of `--need`.
    discovered_needs: tuple[Need, ...] = ()  # Those that an import or a command has revealed.
    # By package: how the imports that this command has run went.
    import_records: Mapping[str, ImportRecord] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # From the wanted name to the actual.
    link_mode: str | None = None
    forget: tuple[Need, ...] = ()  # Needs that an earlier fix was given.
    driver: str | None = None
    capabilities: tuple[str, ...] = ()
    lock: str | None = None  # The path of the lock that is followed.
    no_lock: bool = False  # Even the project's lock is ignored.
    located_target: Target | None = None  # Saves asking the target's interpreter again.
    host: Host = field(default_factory=Host.current)
    knowledge: Knowledge = field(default_factory=lambda: Knowledge.for_host(Host.current()))

    def locate(self, inspector: Inspector | None = None) -> Target:
        """Return the target that is named, or else the active environment."""
        return self.located_target or locate_target(
            self.target, self.conda_name, self.host, inspector or Inspector(), self.knowledge
        )

    def with_located_target(self) -> "Request":
        """Return a request that remembers its target, so that `locate` costs nothing."""
        return replace(self, located_target=self.locate())

    def as_fix_command(self) -> str:
        """Return the `libshim fix` command that would plan the same, for a hint."""
        arguments = []
        if self.module and not self.target:
            arguments.append(self.module)
        if target_arguments := self.format_target_arguments():
            arguments.append(target_arguments)
        distinct_paths = {self.host.absolute_path(path): path for path in self.search}
        for path in distinct_paths.values():
            arguments.append(f"--search {self._format_path(path)}")
        for flag, values in self._values_by_flag().items():
            for value in filter(None, values):
                arguments.append(f"{flag} {quote_for_shell(value)}")
        words = ["libshim fix", *dict.fromkeys(arguments)]
        if self.no_lock:
            words.append("--no-lock")
        return " ".join(words)

    def format_target_arguments(self) -> str:
        """Return the arguments that name this target in a command. The default needs none."""
        if self.conda_name:
            return f"-n {quote_for_shell(self.conda_name)}"
        return self._format_path(self.target) if self.target else ""

    def options(self) -> Options:
        """Return the flags that a fix remembers, or raise `InputError` if one is not valid."""
        for need in self.needs:
            if need.is_system_file:
                require_system_path(need.name, self.knowledge)
            elif need.is_helper:
                require_program_name(need.name, self.knowledge)
            else:
                require_library_name(need.name, "--need", self.knowledge)
        for name in (*self.aliases, *self.aliases.values()):
            require_library_name(name, "--alias", self.knowledge)
        if self.link_mode not in (None, *get_args(LinkMode)):
            raise _unknown_value_error("--link-mode", self.link_mode, get_args(LinkMode))
        fonts_by_feature = self.knowledge.data.fonts.features
        families = []
        fonts = []
        for word in map(str.lower, self.features):
            if word in fonts_by_feature:
                fonts += [
                    Need(name, True, "named", owner=ANY_SCRIPT) for name in fonts_by_feature[word]
                ]
            else:
                families.append(_family_of_feature(word, self.knowledge))
        return Options(
            search=tuple(str(self.host.absolute_path(path)) for path in self.search),
            features=tuple(families),
            needs=(*self.needs, *fonts, *self.discovered_needs),
            aliases=self.aliases,
            link_mode=cast(LinkMode | None, self.link_mode),
        )

    def _values_by_flag(self) -> dict[str, Sequence[str | None]]:
        """Return what each flag but `-n` and `--search` was given, in the order of a hint."""
        return {
            "--from": [self.lock],
            "--with": self.features,
            "--need": [format_need(need) for need in self.needs],
            "--alias": [f"{wanted}={actual}" for wanted, actual in self.aliases.items()],
            "--link-mode": [self.link_mode],
            "--driver": [self.driver],
            "--compute-capability": self.capabilities,
        }

    def _format_path(self, argument: str) -> str:
        """Return a path as the user most likely typed it, before the shell put their home in."""
        path = Path(argument)
        home = self.host.home
        if self.host.system == "linux" and home in path.parents[:-1]:
            return f"~/{quote_for_shell(str(path.relative_to(home)))}"
        return quote_for_shell(argument)


def _family_of_feature(word: str, knowledge: Knowledge) -> str:
    """Return the id of the family that `--with` names, or raise `InputError` if there is none."""
    families = [family for family in knowledge.families.values() if family.kind == "toolkit"]
    for family in families:
        if word in (family.feature, family.id):
            return family.id
    features = [family.feature for family in families if family.feature]
    raise _unknown_value_error("--with", word, [*features, *knowledge.data.fonts.features])


def _unknown_value_error(flag: str, value: str | None, choices: Sequence[str]) -> InputError:
    hint = f"give one of {format_name_list(choices, most=10)}."
    return InputError("bad-usage", f"`{flag}` does not know `{value}`", hint=hint)
