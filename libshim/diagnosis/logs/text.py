"""A log, however it was saved or pasted, as overlapping windows of plain UTF-8."""

import codecs
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from libshim.model.errors import InputError, describe_os_error

BLOCK_SIZE = 1 << 19
WINDOW_OVERLAP = 1 << 14
EDGE_MARGIN = 1 << 10  # A message this near a cut may be incomplete. The next window has all of it.
MAX_QUOTE_LENGTH = 300

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030", "cp1251"]
_NOT_ASCII = bytes(range(128, 256))

_BINARY_SIGNATURES = {
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY", b"PK\x03\x04"): (
        "a compressed file",
        "unpack it first, as in `zcat LOG.gz | libshim explain`.",
    ),
    (b"\x89PNG", b"\xff\xd8\xff", b"%PDF-"): (
        "a picture or a PDF",
        "copy the text of the error into a file, and pass that.",
    ),
    (b"\x7fELF", b"MZ\x90\x00"): (
        "a program or a library",
        "to see what it needs, run `libshim check FILE`.",
    ),
}

# A notebook's output, or a line of a JSON log. `"C:\new"` is a path, and no JSON.
_JSON_STRING = re.compile(
    rb'(?:(?<=")\s?:|[\n\[,])\s{0,40}("(?!\w:\\\w)[^"\\\n]*(?:\\.[^"\\\n]*)+")'
)
# The same in a `repr`. In `C:\nvidia`, a small letter follows.
_ESCAPED_NEWLINE = re.compile(rb"\\n(?=[ /A-Z]|\\n\W|lib\w)")
_ANSI_ESCAPE = re.compile(rb"\x1b(?:\[[\d;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\))")
# A colour code that was wrapped, or that lost its escape character on the clipboard.
_DAMAGED_COLOUR = re.compile(rb"\[\n?(?:\d[\d;\n]{0,20}m|(?<=\x1b\[)m)")
_LINE_PREFIXES = re.compile(
    rb"""\n(?:[ \t]{0,40}(?:
        [>|] | \xe2\x94\x82 | \xe2\x95\x91                  # quoting, boxes
      | [A-Za-z][\w-]{0,62}[ ]{1,40}\|                   # docker compose
      | \[(?:rank\d+\]:|\d+,\d+\]<std\w+>:|pod/\S+\])    # torchrun, mpirun, kubectl
      | \(\w+[ ]pid=[^)\n]{1,40}\)                       # Ray
      | \d{4}-\d\d-\d\dT[\d:.]{8,20}Z                    # CI, `docker logs -t`
      | [A-Z]{4,7}[ ]\d\d-\d\d[ ][\d:]{8}[ ]\[?[\w./]+:\d+\] # vLLM
      | \#\d+[ ]\d+\.\d+[ ] | E[ ]{3}                    # docker build, pytest
    )){1,8}""",
    re.VERBOSE,
)
# Slurm's `0: `. Before one of glibc's reasons, it may be the end of a wrapped `libcudart.so.11.0`.
_GLIBC_REASON = rb"\s{0,8}(?:cannot|file|version|invalid|undefined|symbol|wrong|no v|No such|ELF)"
_NUMBER_PREFIX = re.compile(rb"\n {0,8}\d{1,5}: ")
_TASK_NUMBER_PREFIX = re.compile(
    rb"%b(?!%b)(?:\[rank\d+\]:)?" % (_NUMBER_PREFIX.pattern, _GLIBC_REASON)
)
_AMBIGUOUS_NUMBER_PREFIX = re.compile(rb"%b(?=%b)" % (_NUMBER_PREFIX.pattern, _GLIBC_REASON))


@dataclass(frozen=True)
class LogWindow:
    """A stretch of a log as plain text, which overlaps its neighbours."""

    text: bytes
    is_first: bool
    is_last: bool


def read_windows(stream: BinaryIO) -> Iterator[LogWindow]:
    """Yield a log as overlapping windows, without colours, prefixes or escapes."""
    blocks = _read_utf8_blocks(stream)
    raw = b"\n" + next(blocks, b"")
    is_first = True
    for block in blocks:
        yield LogWindow(_strip_log_formatting(raw), is_first, is_last=False)
        raw = raw[-WINDOW_OVERLAP:] + block
        is_first = False
    yield LogWindow(_strip_log_formatting(raw) + b"\n", is_first, is_last=True)


def normalize_whitespace(text: bytes) -> bytes:
    """Remove indents, padding and empty lines, so that every wrap is a single newline."""
    return b"\n".join(filter(None, map(bytes.strip, text.split(b"\n"))))


def quote_line(text: bytes, start: int, end: int) -> str:
    """Return the line around a message, short and safe to print."""
    earliest = max(0, start - MAX_QUOTE_LENGTH // 2)
    newline = text.rfind(b"\n", earliest, start)
    line_start = earliest if newline < 0 else newline + 1
    line_end = text.find(b"\n", end)
    if line_end < 0:
        line_end = len(text)

    line = text[line_start:line_end]
    words = line[: 4 * MAX_QUOTE_LENGTH].decode("utf-8", "ignore").split()
    quote = "".join(filter(str.isprintable, " ".join(words)))
    is_start_cut_off = newline < 0 and earliest > 0
    if is_start_cut_off:
        quote = "..." + quote
    if len(quote) > MAX_QUOTE_LENGTH:
        quote = quote[: MAX_QUOTE_LENGTH - 3] + "..."
    return quote


def _strip_log_formatting(raw: bytes) -> bytes:
    """Remove what terminals, notebooks and job runners add to a program's own words."""
    # PowerShell's `>>` appends UTF-16 to any file. Without its NULs, that is ASCII again.
    text = raw.replace(b"\0", b"")
    if b"\\" in text:
        text = _JSON_STRING.sub(_unescape_json_string, text)
        text = _ESCAPED_NEWLINE.sub(b"\n", text)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in text:
        text = _ANSI_ESCAPE.sub(b"", text)
    text = _LINE_PREFIXES.sub(b"\n", text)
    if _NUMBER_PREFIX.search(text):
        text = _TASK_NUMBER_PREFIX.sub(b"\n", text)
        text = _AMBIGUOUS_NUMBER_PREFIX.sub(_strip_number_unless_in_name, text)
    return _DAMAGED_COLOUR.sub(b"", text).replace(b"\x1b", b"")


def _unescape_json_string(string: re.Match[bytes]) -> bytes:
    """Return a JSON string's text on lines of its own, or the match as it is if it is invalid."""
    try:
        return f"\n{msgspec.json.decode(string[1])}\n".encode()
    except ValueError:
        return string[0]


def _strip_number_unless_in_name(number: re.Match[bytes]) -> bytes:
    """Drop a number that starts a line, unless it may be the end of a wrapped file name."""
    before = number.string[max(0, number.start() - 200) : number.start()].rstrip()
    is_in_name = before.endswith(b".") or before[-1:].isdigit()
    return number[0] if is_in_name else b"\n"


def _read_utf8_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield a log in blocks, converted to UTF-8 from whatever encoding it has."""
    head = _read_block(stream)
    _reject_binary_file(head)
    blocks = itertools.chain([head], iter(lambda: _read_block(stream), b""))
    for text in codecs.iterdecode(blocks, _detect_encoding(head), "replace"):
        yield text.encode().removeprefix(codecs.BOM_UTF8)


def _reject_binary_file(head: bytes) -> None:
    """Raise `InputError` if a file begins like an archive, a picture or a program."""
    for signatures, (kind, hint) in _BINARY_SIGNATURES.items():
        if head.startswith(signatures):
            raise InputError("not-a-log", f"this is {kind}, not the text of a log", hint=hint)


def _detect_encoding(head: bytes) -> str:
    """Return the encoding of a log's first block. UTF-8 is preferred wherever it is possible."""
    from charset_normalizer import from_bytes

    sample = head
    if len(head) == BLOCK_SIZE:
        sample = head.rstrip(_NOT_ASCII)  # The block may end in half a character.
    # A log is full of what the library counts against an encoding: colours, bars and symbols.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = max(matches, key=lambda match: match.encoding == "utf_8", default=None)
    return best.encoding if best else "utf-8"


def _read_block(stream: BinaryIO) -> bytes:
    """Read a whole block, or up to the end, though a pipe may give a few bytes at a time."""
    block = bytearray()
    try:
        while len(block) < BLOCK_SIZE:
            more = stream.read(BLOCK_SIZE - len(block))
            if not more:
                break
            block += more
    except OSError as error:
        hint = "save the log to a file, and run `libshim explain FILE`."
        raise InputError(
            "unreadable-log", "could not read the log", cause=describe_os_error(error), hint=hint
        ) from error
    return bytes(block)
