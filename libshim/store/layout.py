"""Where things are in a store.

entries/NAME/       one family of one package; half-made ones lie beside them as `.tmp-*`
claims/ID.json      the entries that one shim generation uses
work/               partial downloads, and locks
"""

from dataclasses import dataclass
from pathlib import Path

from libshim.store import files

ENTRIES_FOLDER = "entries"


@dataclass(frozen=True)
class StoreLayout:
    """The paths of one store's folders and files."""

    root: Path

    @property
    def entries_folder(self) -> Path:
        return self.root / ENTRIES_FOLDER

    @property
    def claims_folder(self) -> Path:
        return self.root / "claims"

    @property
    def work_folder(self) -> Path:
        return self.root / "work"

    def partial_download_path(self, sha256: str) -> Path:
        """Return where this account keeps the unfinished download of an archive."""
        return self.work_folder / f"{sha256}.{files.current_uid()}.part"

    def create_folders(self) -> None:
        """Create the store and its three folders, unless they exist."""
        self.root.mkdir(parents=True, exist_ok=True, mode=0o755)
        for folder in (self.work_folder, self.entries_folder, self.claims_folder):
            files.make_folder(folder)
