"""Text that stays text in Markdown, whatever it holds."""

import re

_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def format_inline_code(text: str) -> str:
    text = _UNPRINTABLE.sub("?", text) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def escape_prose(text: str) -> str:
    """For one of libshim's sentences, whose literals are in backticks."""
    pieces = re.split(r"`([^`]+)`(?!`)", _UNPRINTABLE.sub("?", text))
    return "".join(
        format_inline_code(piece)
        if index % 2
        else re.sub(r"[\\`*_\[\]<>&~|#@$]|:(?=//)", r"\\\g<0>", piece)
        for index, piece in enumerate(pieces)
    )
