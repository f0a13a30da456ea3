"""The flags that shape a plan. A receipt keeps them, so that a later plain `fix` reuses them."""

from typing import Literal

import msgspec

LinkMode = Literal["auto", "symlink", "hardlink", "copy"]


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    search: tuple[str, ...] = ()  # Absolute paths.
    features: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    # Those of `needs` that their package could be seen to ask for. Format 1 does not say.
    evident: tuple[str, ...] | None = None
    observed: tuple[str, ...] = ()  # Those of `needs` that a run has shown.
    programs: tuple[str, ...] = ()  # `CONSUMER:PROGRAM`: a child that needs that one's libraries.
    parents: tuple[str, ...] = ()  # Consumers with such a child that no command line names.
    aliases: dict[str, str] = {}  # From the wanted name to the actual one.
    link_mode: LinkMode | None = None

    def merge_with_saved(self, saved: "Options") -> "Options":
        return Options(
            search=tuple(dict.fromkeys(self.search + saved.search)),
            features=tuple(dict.fromkeys(saved.features + self.features)),
            needs=tuple(dict.fromkeys(saved.needs + self.needs)),
            observed=tuple(dict.fromkeys(saved.observed + self.observed)),
            programs=tuple(dict.fromkeys(saved.programs + self.programs)),
            parents=tuple(dict.fromkeys(saved.parents + self.parents)),
            aliases={**saved.aliases, **self.aliases},
            link_mode=self.link_mode or saved.link_mode,
        )

    def programs_of(self, consumer: str) -> tuple[str, ...]:
        start = f"{consumer}:"
        return tuple(text.removeprefix(start) for text in self.programs if text.startswith(start))
