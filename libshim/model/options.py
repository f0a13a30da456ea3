"""The flags that shape a plan. A receipt keeps them, so that a later plain `fix` reuses them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from libshim.model.need import Need, merge_needs

LinkMode = Literal["auto", "symlink", "hardlink", "copy"]


@dataclass(frozen=True)
class Options:
    """What the user has asked of a fix, and the needs that runs have shown."""

    search: tuple[str, ...] = ()  # Absolute paths.
    features: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)  # From the wanted name to the actual.
    link_mode: LinkMode | None = None

    def merge_with_saved(self, saved: "Options") -> "Options":
        """Return these options added to an earlier fix's. Where the two disagree, these win."""
        return Options(
            search=tuple(dict.fromkeys(self.search + saved.search)),
            features=tuple(dict.fromkeys(saved.features + self.features)),
            needs=merge_needs(saved.needs + self.needs),
            aliases={**saved.aliases, **self.aliases},
            link_mode=self.link_mode or saved.link_mode,
        )
