"""Undoes a change that Python makes to its own variables as it starts."""

import os
from contextlib import suppress
from pathlib import Path

_LOCALE_VARIABLE = "LC_CTYPE"
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")


def restore_locale(variables: dict[str, str]) -> None:
    """Give `LC_CTYPE` the value that libshim was started with, or remove it if it had none.

    In the C locale, as under cron, Python sets it to UTF-8 (PEP 538). A command that inherited that
    would treat bytes otherwise than it does alone.
    """
    locale = variables.get(_LOCALE_VARIABLE)
    may_be_coerced = locale in _COERCED_LOCALES and locale == os.environ.get(_LOCALE_VARIABLE)
    if not may_be_coerced:
        return
    with suppress(OSError):
        original_entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        del variables[_LOCALE_VARIABLE]
        for entry in original_entries:
            name, _, value = os.fsdecode(entry).partition("=")
            if name == _LOCALE_VARIABLE:
                variables[name] = value
