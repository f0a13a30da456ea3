"""Notices a package that looks for fonts where only an administrator can put them."""

from collections.abc import Iterator
from pathlib import Path

from libshim.host.folders import list_names
from libshim.knowledge import Knowledge
from libshim.model.findings import Finding
from libshim.model.need import Consumer

_FONT_FOLDERS = ("usr/share/fonts", "usr/local/share/fonts")


def font_findings(consumer: Consumer, knowledge: Knowledge, root: Path) -> Iterator[Finding]:
    """Yield a warning if a consumer lists the system's font folders, and those are empty.

    The fonts that a fix supplies reach only code that asks fontconfig.
    """
    libraries = {entry.path.name for entry in consumer.entries}
    libraries.update(need.name for need in consumer.needs)
    if libraries.isdisjoint(knowledge.parts.dotnet_drawing_libraries):
        return
    if any(list_names(root / folder) for folder in _FONT_FOLDERS):
        return
    yield Finding(
        "missing-data",
        "warning",
        f"{consumer.title} may fail on a document with text: its .NET code is likely to look for "
        "fonts in `/usr/share/fonts`, and this machine has none there.",
        "give it a folder of fonts through its own font settings, or ask an administrator to "
        "install some, such as DejaVu.",
        (consumer.name,),
    )
