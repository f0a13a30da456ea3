"""What the user asked for, checked before anything is done."""

from collections.abc import Mapping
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
from libshim.needs.named import require_library_name
from libshim.targets.locate import locate_target


@dataclass(frozen=True)
class Request:
    target: str | None = None
    conda_name: str | None = None
    search: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()  # Those of `--need`.
    discovered_needs: tuple[Need, ...] = ()  # Those that an import or a command has revealed.
    aliases: Mapping[str, str] = field(default_factory=dict)  # From the wanted name to the actual.
    link_mode: str | None = None
    forget: tuple[Need, ...] = ()  # Needs that an earlier fix was given.
    driver: str | None = None
    capabilities: tuple[str, ...] = ()
    lock: str | None = None  # The one that is followed.
    no_lock: bool = False  # Not even the project's.
    located_target: Target | None = None  # Saves asking its interpreter again.
    host: Host = field(default_factory=Host.current)
    knowledge: Knowledge = field(default_factory=lambda: Knowledge.for_host(Host.current()))

    def locate(self, inspector: Inspector | None = None) -> Target:
        return self.located_target or locate_target(
            self.target, self.conda_name, self.host, inspector or Inspector(), self.knowledge
        )

    def with_located_target(self) -> "Request":
        return replace(self, located_target=self.locate())

    def as_fix_command(self) -> str:
        """For a hint: the command that would plan the same."""
        flags = {
            "-n": [self.conda_name],
            "--from": [self.lock],
            "--with": self.features,
            "--need": [format_need(need) for need in self.needs],
            "--alias": [f"{wanted}={actual}" for wanted, actual in self.aliases.items()],
            "--link-mode": [self.link_mode],
            "--driver": [self.driver],
            "--compute-capability": self.capabilities,
        }
        words = [self._path_word(self.target)] if self.target else []
        places = {self.host.absolute_path(path): path for path in self.search}.values()
        words += [f"--search {self._path_word(path)}" for path in places]
        words += [
            f"{flag} {quote_for_shell(v)}" for flag, values in flags.items() for v in values if v
        ]
        return " ".join(["libshim fix", *dict.fromkeys(words), *["--no-lock"] * self.no_lock])

    def _path_word(self, typed: str) -> str:
        """As the user most likely typed it, before the shell put their home in."""
        path, home = Path(typed), self.host.home
        if self.host.system == "linux" and home in path.parents[:-1]:
            return f"~/{quote_for_shell(str(path.relative_to(home)))}"
        return quote_for_shell(typed)

    def options(self) -> Options:
        for need in self.needs:
            require_library_name(need.name, "--need", self.knowledge)
        for name in (*self.aliases, *self.aliases.values()):
            require_library_name(name, "--alias", self.knowledge)
        if self.link_mode not in (None, *get_args(LinkMode)):
            raise _not_one_of("--link-mode", self.link_mode, get_args(LinkMode))
        return Options(
            search=tuple(str(self.host.absolute_path(path)) for path in self.search),
            features=tuple(_feature(word, self.knowledge) for word in self.features),
            needs=self.needs + self.discovered_needs,
            aliases=self.aliases,
            link_mode=cast(LinkMode | None, self.link_mode),
        )


def _feature(word: str, knowledge: Knowledge) -> str:
    known = [family for family in knowledge.families.values() if family.kind == "toolkit"]
    for family in known:
        if word.lower() in (family.feature, family.id):
            return family.id
    raise _not_one_of("--with", word, tuple(family.feature for family in known if family.feature))


def _not_one_of(flag: str, value: str | None, choices: tuple[str, ...]) -> InputError:
    hint = f"give one of {format_name_list(choices, most=10)}."
    return InputError("bad-usage", f"`{flag}` does not know `{value}`", hint=hint)
