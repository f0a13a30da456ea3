"""Helper programs that the user names, or that a receipt remembers."""

import pytest

from libshim.formats.options import (
    StoredOptions,
    decode_options,
    encode_options,
    format_need,
    parse_need,
)
from libshim.model.errors import InputError
from libshim.model.need import helper_program_need, merge_needs
from libshim.needs.named import is_forgotten
from libshim.needs.program_names import list_named_programs
from libshim.repair.target_state import read_target_state
from tests.support.toy_packages import write

PACKAGES = {
    "starter/__init__.py": "import subprocess\ndef go(tool='toyocr'): subprocess.run([tool])\n",
    "opener/__init__.py": "import ctypes, subprocess\nctypes.CDLL('libdot.so.1')\nNAME = 'dot'\n",
    "rooted/__init__.py": "import os\ndef go(): os.system('sudo -n true')\n",
    "plain/__init__.py": "NAME = 'toyocr'\n",
}


def scan(world, *needs, **flags):
    write(world.site, PACKAGES)
    return read_target_state(world.request(needs=list(needs), **flags)).scan


def test_a_helper_is_stored_with_its_folder():
    stored = StoredOptions(
        needs=("pkg:bin/dot", "pkg:libx.so"),
        evident=(),
        observed=("pkg:bin/dot",),
        programs=("pkg:child",),
    )

    options = decode_options(stored)

    assert options.needs[0] == helper_program_need("dot", "pkg", "observed")
    assert encode_options(options) == stored


def test_a_bare_name_does_not_turn_a_remembered_helper_into_a_library():
    saved = parse_need("pkg:bin/toyocr")
    assert merge_needs([saved, parse_need("pkg:toyocr")]) == (saved,)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("plain:bin/toyocr", "plain:bin/toyocr"),
        ("starter:toyocr", "starter:bin/toyocr"),
        ("bin/toyocr", "starter:bin/toyocr"),
        ("plain:dot", "plain:bin/dot"),
        ("job.py:dot", "job.py:bin/dot"),
        ("plain:toyocr", "plain:libtoyocr.so"),
        ("plain:GL", "plain:libGL.so"),
        ("plain:zstd", "plain:libzstd.so"),
        ("plain:tesseract", "plain:bin/tesseract"),
        ("opener:dot", "opener:libdot.so.1"),
        ("plain:ptxas", "plain:ptxas"),
    ],
)
def test_a_named_need_is_a_program_or_a_library(world, typed, meant):
    found = scan(world, typed)

    (need,) = found.needs
    (owner,) = [consumer for consumer in found.consumers if consumer.name == need.owner]
    assert format_need(need) == meant
    assert (need in owner.helpers) == need.is_helper
    assert (need.name in [each.name for each in owner.needs]) != need.is_helper


def test_a_framework_has_helpers_beside_its_libraries(world):
    world.install_tensorflow("2.2.0")

    framework = scan(world, "tensorflow:dot").consumers[0]

    assert framework.stack
    assert framework.helpers == (helper_program_need("dot", "tensorflow", "named"),)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("plain:bin/sudo", "never provides `sudo`"),
        ("rooted:sudo", "never provides `sudo`"),
        ("plain:bin/../dot", "is not one"),
        ("plain:bin/", "is not one"),
        ("bin/unheard-of", "cannot tell which package"),
        ("absent:bin/dot", "has no package"),
    ],
)
def test_a_program_that_cannot_be_a_need_is_a_usage_error(world, typed, message):
    with pytest.raises(InputError, match=message):
        scan(world, typed)


def test_forgetting_a_program_leaves_the_library_of_its_name():
    program = parse_need("pkg:bin/toyocr")
    assert is_forgotten(program, [program])
    assert is_forgotten(program, [parse_need("toyocr")])
    assert not is_forgotten(parse_need("pkg:libtoyocr.so"), [program])


def test_a_package_names_a_program_in_a_literal_or_as_a_first_word(tmp_path):
    source = '"""prose comes first."""\nA = "whole"\nB = f"first -v {A}"\nC = "a later word"\n'
    write(tmp_path, {"pkg/run.py": source, "pkg/tests/test_it.py": "'tested'"})
    candidates = ["prose", "whole", "who", "first", "later", "tested"]

    assert list_named_programs(tmp_path / "pkg", candidates) == ["whole", "first"]
