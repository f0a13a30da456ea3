"""Needs are records everywhere but on the command line and in stored files."""

import pytest

from libshim.formats.options import (
    StoredOptions,
    decode_options,
    encode_options,
    format_need,
    parse_need,
)
from libshim.model.need import Need, merge_needs
from libshim.repair.target_state import read_target_state
from tests.support.toy_packages import write


@pytest.mark.parametrize(
    ("text", "owner"),
    [("libGL.so.1", ""), ("cv2:libGL.so.1", "cv2"), ("a:b.py:libGL.so.1", "a:b.py")],
)
def test_a_need_is_parsed_and_shown_as_it_was_typed(text, owner):
    need = parse_need(text)
    assert (need.owner, need.name, need.origin) == (owner, "libGL.so.1", "named")
    assert format_need(need) == text


def test_stored_needs_become_records_and_are_stored_alike():
    stored = StoredOptions(
        needs=("cv2:libGL.so.1", "pyzbar:libzbar.so.0", "job.py:libx.so"),
        evident=("cv2:libGL.so.1",),
        observed=("pyzbar:libzbar.so.0", "job.py:libx.so"),
        programs=("pyzbar:zbarcam",),
        parents=("job.py",),
    )

    options = decode_options(stored)

    assert options.needs == (
        Need("libGL.so.1", origin="named", owner="cv2", is_evident=True),
        Need("libzbar.so.0", origin="observed", owner="pyzbar", child_programs=("zbarcam",)),
        Need("libx.so", origin="observed", owner="job.py", is_for_all_children=True),
    )
    assert encode_options(options) == stored


def test_naming_a_need_again_keeps_what_a_run_has_shown():
    observed = Need("libx.so", origin="observed", owner="pkg", child_programs=("tool",))
    assert merge_needs([observed, parse_need("pkg:libx.so")]) == (observed,)


def test_each_need_of_a_target_has_its_kind_and_its_owner(world):
    world.install_tensorflow("2.16.1")
    write(world.site, {"user/__init__.py": ""})

    answers = read_target_state(world.request(needs=["user:toy"])).answers

    needs = [answer.need for by_name in answers.values() for answer in by_name.values()]
    described = {(need.owner, need.name, need.kind, need.origin) for need in needs}
    assert described >= {
        ("tensorflow", "libcudnn.so.8", "library", "declared"),
        ("tensorflow", "ptxas", "program", "declared"),
        ("tensorflow", "libdevice.10.bc", "data", "declared"),
        ("user", "libtoy.so", "library", "named"),
    }
