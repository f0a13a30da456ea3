"""Text that stays text in Markdown, whatever it holds."""

import re

_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def format_inline_code(text: str) -> str:
    """Return a text as a code span, which no backtick inside it can end."""
    text = _UNPRINTABLE.sub("?", text) or " "
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    if "`" in text:
        return f"{fence} {text} {fence}"
    return f"{fence}{text}{fence}"


def escape_prose(text: str) -> str:
    """Escape one of libshim's sentences, and keep its literals in backticks as code spans."""
    pieces = re.split(r"`([^`]+)`(?!`)", _UNPRINTABLE.sub("?", text))
    escaped = []
    for index, piece in enumerate(pieces):
        is_literal = index % 2 == 1  # `re.split` gives prose and literals in turn.
        if is_literal:
            escaped.append(format_inline_code(piece))
        else:
            escaped.append(re.sub(r"[\\`*_\[\]<>&~|#@$]|:(?=//)", r"\\\g<0>", piece))
    return "".join(escaped)
