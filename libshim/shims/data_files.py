"""What a section needs so that its libraries find their own files."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim.formats.receipt import Variable
from libshim.model.runtime_data import RuntimeDataRow
from libshim.providers.data_files import data_need_name


@dataclass
class DataFiles:
    """All by path in the consumer's folder."""

    files: dict[str, tuple[Path, str]] = field(default_factory=dict)  # With the library's name.
    texts: dict[str, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)

    def add(self, library: str, row: RuntimeDataRow, files: Mapping[str, Path]) -> None:
        first = next(iter(files))
        self.files |= {data_need_name(path): (file, library) for path, file in files.items()}
        for path, text in row.texts.items():
            # A generation does not know its own path, so a text names the store's.
            self.texts[data_need_name(path)] = text.replace("{folder}", str(files[first].parent))
        value = row.value.format(file=first, folder=posixpath.dirname(first))
        if row.usual:
            self.variables.append(Variable(row.variable, row.usual, library=library))
        variable = Variable(
            row.variable,
            data_need_name(value),
            links=(data_need_name(first),),
            prepend=row.usual is not None,
            library=library,
        )
        self.variables.append(variable)
