"""The base of every table in a manifest."""

import re

import msgspec


class ManifestTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table in which an unknown key, such as a misspelt one, is an error."""


def validate_regex(key: str, expression: str | None, *, with_group: bool = False) -> None:
    """Raise `ValueError` if a key is set and is not a regular expression.

    `with_group` also requires a group, which is to capture a version.
    """
    if not expression:
        return
    try:
        pattern = re.compile(expression)
    except re.error as error:
        raise ValueError(f"`{key}` is not a regular expression: {error}") from None
    if with_group and not pattern.groups:
        raise ValueError(f"`{key}` needs a group around the version")
