"""`report`, read by a real Markdown parser."""

import json
import platform
import re

import pytest
from markdown_it import MarkdownIt

from libshim.commands.report import report
from libshim.host.privacy import Redactor
from libshim.model.markdown import escape_prose, format_inline_code
from tests.support.world import World, toolkit

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
NASTY = [
    "<b>x",
    "[a](b)",
    "![a](b)",
    "`<i>`",
    "a``<i>` `b",
    "*a* _b_ ~~c~~",
    "x\n# y",
    "\\",
    "&lt;",
]


def inline(text):
    return [child for token in PARSER.parse(text) for child in token.children or ()]


@pytest.mark.slow
def test_the_page_says_what_is_missing_and_nothing_of_the_person(tmp_path):
    world = World(tmp_path, name="home/<b>[x](y)`z").install_tensorflow("2.2.0")
    folder = toolkit(tmp_path / f"scratch/jdoe_{platform.node()}", "10.1")
    world.fix(search=[folder])
    mirror = "https://jdoe:s3cret@example.org/t/tok3n/forge?key=k3y"

    done = world.cli(
        "report", world.env, "--driver", "390.46", USER="jdoe", LIBSHIM_CONDA_CHANNELS=mirror
    )

    assert done.returncode == 0, done.stderr
    page = done.stdout
    assert "Please install `libcudnn.so.7`" in page
    assert re.search(r"Please look into this: .*390\.46", page)
    assert "`tensorflow 2.2.0`, for CUDA 10.1" in page
    assert "The loader looked for `libcudnn.so.7` in" in page
    assert "scratch/USER_HOST`" in page
    assert "`https://example.org`" in page
    assert not re.search(f"jdoe|s3cret|tok3n|k3y|{world.home}|{platform.node()}", page)
    assert {token.type for token in inline(page)} == {"text", "code_inline"}
    assert "~/<b>[x](y)`z" in [token.content for token in inline(page)]
    assert len(page.splitlines()) < 60


def test_a_sound_environment_asks_for_nothing(world):
    page, ok = report(world.request())
    assert ok
    assert "Please" not in page
    assert f"glibc {platform.libc_ver()[1]}" in page
    assert json.loads(world.cli("report", "--json", world.env).stdout)["ok"]


@pytest.mark.parametrize("name", NASTY)
def test_a_name_stays_text(name):
    assert [(t.type, t.content) for t in inline(format_inline_code(name))] == [
        ("code_inline", name.replace("\n", "?"))
    ]
    tokens = inline(escape_prose(f"See {name} and `{name}`, or `{name}`."))
    assert {token.type for token in tokens} <= {"text", "code_inline"}


def test_a_name_that_is_also_a_word_goes_only_from_paths():
    redact = Redactor(("/home/al",), {"root": "USER", "al": "USER"})
    text = "without root, /scratch/root and /home/al/x, /home/alan and /usr/local"
    assert redact(text) == "without root, /scratch/USER and ~/x, /home/alan and /usr/local"
