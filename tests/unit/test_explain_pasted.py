"""However a log was wrapped, prefixed, coloured or saved, it means the same."""

import codecs
import io
import json
import random
import re
import textwrap
from pathlib import Path

import pytest

from libshim.diagnosis.logs import explain_log
from libshim.diagnosis.logs.text import BLOCK_SIZE
from tests.support.hosts import KNOWLEDGE

pytestmark = pytest.mark.slow

LOGS = Path(__file__).parent.parent / "fixtures" / "logs"
NAMES = sorted(json.loads((LOGS / "expected.json").read_text(encoding="utf-8")))

PROSE = (
    "Hi, I installed CUDA 11.2 and cuDNN 8.1 but it will not work. Is libcudnn.so.8 the problem?",
    "我按照教程安装了显卡驱动，但是运行时出现下面的错误，请问怎么解决？",
    "Почему не работает видеокарта? Вот что выводит программа:",
    "Größeres Problem: die Grafikkarte wird nicht gefunden.\n```",
    "| NVIDIA-SMI 580.65.06    Driver Version: 580.65.06    CUDA Version: 13.0     |",
    "numpy                     1.23.5          py310hd5efca6_0",
    " 12%|##        | 3/25 [00:01<00:09]\r 16%|##        | 4/25 [00:01<00:08]\r",
)
PREFIXES = (
    "> ", ">> > ", "    ", "web-1  | ", "\x1b[36mtrain_1  |\x1b[0m ", "0: ", " 12: ",
    "[rank3]: ", "1: [rank1]: ", "[1,0]<stderr>:", "2025-02-03T04:05:06.1234567Z ",
    "(Worker pid=4012) ",
)  # fmt: skip
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk", "cp1252")


def meaning(data: bytes):
    result = explain_log(io.BytesIO(data), KNOWLEDGE)
    return result.missing_libraries, [
        (each.code, each.severity, each.names) for each in result.findings
    ]


def read(name: str) -> str:
    return (LOGS / name).read_text(encoding="utf-8")


def hard_wrapped(text: str, width: int) -> str:
    lines = text.split("\n")
    return "\n".join(line[i : i + width] for line in lines for i in range(0, len(line), width))


def word_wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def resaved(text: str, chance: random.Random) -> bytes:
    def sometimes() -> bool:
        return chance.random() < 0.5

    # The fixture's own prefixes and colours would be off the screen's grid.
    text = re.sub(r"(?m)^trainer-1  \| |\x1b\[[\d;]*m", "", text)
    if sometimes():
        text = f"{text}\n{text}"
    if sometimes():
        text = "\n".join([*chance.sample(PROSE, 3), text, *chance.sample(PROSE, 2)])
    if sometimes():
        text = re.sub(r'"([^"\n]*)"', r"“\1”", re.sub(r"['`]([^'\n]*)'", r"‘\1’", text))
    if sometimes():
        text = chance.choice((hard_wrapped, word_wrapped))(text, chance.randint(20, 160))
    if sometimes():
        text = re.sub(r"lib|dll|not|CUDA", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", text)
    if sometimes():
        prefix = chance.choice(PREFIXES)
        text = "\n".join(prefix + line for line in text.split("\n"))
    text = text.replace("\n", chance.choice(("\n", "\r\n", "\r", "  \n", "\r\r\n")))
    return text.encode(chance.choice(ENCODINGS), "replace")


@pytest.mark.parametrize("name", NAMES)
def test_resaved_variants_mean_the_same(name):
    clean = meaning((LOGS / name).read_bytes())
    for seed in range(12):
        variant = resaved(read(name), random.Random(f"{name} {seed}"))
        assert meaning(variant) == clean, (seed, variant)


def test_resaved_reports_have_the_same_causes():
    for path in sorted(LOGS.parent.glob("reports/*.txt")):
        clean = [code for code, _, _ in meaning(path.read_bytes())[1]]
        for seed in range(6):
            variant = resaved(path.read_text(encoding="utf-8"), random.Random(f"{path.name}{seed}"))
            assert [code for code, _, _ in meaning(variant)[1]] == clean, variant


@pytest.mark.parametrize("prefix", ["", "0: ", "> "])
@pytest.mark.parametrize("name", ["tf114-conda-toolkit.txt", "cupy-dll-table.txt", "alpine.txt"])
def test_every_column(name, prefix):
    clean = meaning((LOGS / name).read_bytes())
    for width in range(20 + len(prefix), 200, 2):
        lines = hard_wrapped(read(name), width).split("\n")
        assert meaning("\n".join(prefix + line for line in lines).encode()) == clean, width


def test_utf16_appended_to_utf8():
    first, second = read("harmless-factory.txt"), read("cusolver-windows-curly-crlf.txt")
    mixed = first.encode() + codecs.BOM_UTF16_LE + second.encode("utf-16-le")
    assert meaning(mixed) == meaning((first + second).encode())


@pytest.mark.parametrize("indent", [None, 1])
def test_inside_a_notebook(indent):
    for path in LOGS.parent.glob("reports/*.txt"):
        text = path.read_text(encoding="utf-8")
        coloured = [f"\x1b[0;31m{line}\x1b[0m" for line in text.splitlines()]
        for output in ({"text": text.splitlines(keepends=True)}, {"traceback": coloured}):
            notebook = json.dumps({"cells": [{"outputs": [output]}]}, indent=indent)
            assert meaning(notebook.encode()) == meaning(text.encode()), path.name


@pytest.mark.parametrize("shift", range(3))
def test_utf8_stays_utf8_whatever_its_symbols_and_wherever_a_block_ends(shift):
    line = "✅ 🔧 畸酣府壕/libz.so.1: file too short"
    for text in (line, f"{'.' * shift}{'█' * (BLOCK_SIZE // 3)}\n{line}"):
        assert explain_log(io.BytesIO(text.encode()), KNOWLEDGE).findings[0].evidence == line


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_a_western_name_is_not_read_as_chinese(encoding):
    line = "OSError: /home/Größe/libz.so.1: file too short"
    (finding,) = explain_log(io.BytesIO(line.encode(encoding)), KNOWLEDGE).findings
    assert finding.evidence == line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_evidence_keeps_the_users_language(encoding):
    text = read("winerror127-two-frameworks.txt")
    (finding,) = explain_log(io.BytesIO(text.encode(encoding)), KNOWLEDGE).findings
    assert finding.evidence == text.splitlines()[-1]
