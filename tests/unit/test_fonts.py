"""A package that lists the system's font folders is warned of where those are empty."""

from tests.support.world import codes, put


def install_document_library(world):
    folder = world.site / "document"
    engine = put(world.home / "old", "libengine.so.9")
    put(folder, "_native.abi3.so", needs=[engine])
    put(folder, "libSkiaSharp.so")


def test_fix_names_the_fonts_that_it_cannot_supply_until_there_are_some(world):
    install_document_library(world)

    report = world.fix()

    assert [(finding.code, finding.severity) for finding in report.findings] == [
        ("missing-data", "warning")
    ]
    (world.root / "usr/share/fonts/truetype").mkdir(parents=True)
    assert codes(world.check()) == []
