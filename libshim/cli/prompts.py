"""Asks the user questions, where there is a user to ask."""

import os
import sys

from libshim.host.notebook import find_parent_kernel


def can_ask() -> bool:
    """Say whether somebody can type an answer. Nobody can in a notebook cell's terminal."""
    return has_terminal() and not find_parent_kernel(os.environ)


def has_terminal() -> bool:
    """Say whether standard input and standard error are terminals, as a notebook cell's are too."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def confirm(question: str, *, default: bool) -> bool:
    """Ask a yes-or-no question. Enter alone means `default`, and the end of input means no."""
    choices = "Y/n" if default else "y/N"
    print(f"{question} [{choices}] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if answer in ("\n", "\r\n"):
        return default
    return answer.strip().lower() in ("y", "yes")
