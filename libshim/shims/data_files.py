"""Collects what a section needs so that its libraries find their own files."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim.formats.receipt import Variable
from libshim.model.runtime_data import RuntimeDataRow
from libshim.providers.data_files import data_need_name


@dataclass
class DataFiles:
    """The files to link, the texts to write and the variables to set for a section's libraries.

    The files and the texts are keyed by their path in the consumer's folder.
    """

    files: dict[str, tuple[Path, str]] = field(default_factory=dict)  # With the library's name.
    texts: dict[str, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)

    def add(self, library: str, row: RuntimeDataRow, files: Mapping[str, Path]) -> None:
        """Add what one row of a manifest asks for. `files` is keyed by path in the package."""
        first_path = next(iter(files))
        for path, file in files.items():
            self.files[data_need_name(path)] = (file, library)

        # A generation does not know its own path, so a text names the store's.
        folder_in_store = str(files[first_path].parent)
        for path, text in row.texts.items():
            self.texts[data_need_name(path)] = text.replace("{folder}", folder_in_store)

        value = row.value.format(file=first_path, folder=posixpath.dirname(first_path))
        if row.usual:
            self.variables.append(Variable(row.variable, row.usual, library=library))
        variable = Variable(
            row.variable,
            data_need_name(value),
            links=(data_need_name(first_path),),
            prepend=row.usual is not None,
            library=library,
        )
        self.variables.append(variable)
