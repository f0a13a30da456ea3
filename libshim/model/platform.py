"""What a binary is built for."""

from dataclasses import dataclass
from typing import Literal

System = Literal["linux", "windows"]


@dataclass(frozen=True)
class Platform:
    """An operating system and a processor architecture."""

    system: System
    machine: str  # x86_64, aarch64, x86, ppc64le
