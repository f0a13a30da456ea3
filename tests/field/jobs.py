"""The jobs in jobs/BATCH.toml."""

from dataclasses import dataclass, field
from pathlib import Path

import tomli

FOLDER = Path(__file__).parent / "jobs"
KINDS = ("library", "data", "program")
WINDOWS_BATCH = "windows"


@dataclass(frozen=True)
class Job:
    """Python code that fails in the minimal root, and passes once root has installed `apt`."""

    batch: str
    name: str
    kind: str  # What it lacks: only libraries, a library's data or plugins too, or a program.
    install: list[str] = field(default_factory=list)
    job: str = ""
    apt: str = ""
    apt_trixie: str | None = None
    rank: int | None = None  # By downloads.
    display: bool = False  # Whether it needs an X server.
    # These two are for Windows and conda, where no distribution's package names what is missing.
    lacks: list[str] = field(default_factory=list)
    in_channel: bool = True
    # These are for a job with a conda environment of its own. conda.toml describes them.
    conda: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    force: list[str] = field(default_factory=list)
    program: list[str] = field(default_factory=list)

    def __post_init__(self):
        if self.kind not in KINDS:
            raise ValueError(f"{self.batch}/{self.name} has the unknown kind {self.kind!r}")

    def debian_packages(self, release):
        """Return the packages that root would install for this job on `release`."""
        if release == "trixie" and self.apt_trixie:
            return self.apt_trixie.split()
        return self.apt.split()


def batch_names():
    """Return the name of every batch."""
    return sorted(file.stem for file in FOLDER.glob("*.toml"))


def load_batch(batch):
    """Return the jobs of one batch, in the order of its file."""
    tables = tomli.loads((FOLDER / f"{batch}.toml").read_text())
    return [Job(batch, name, **table) for name, table in tables.items()]
