"""The base of every table in a manifest."""

import re

import msgspec


class ManifestTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A misspelt key is an error."""


def validate_regex(key: str, expression: str | None, *, with_group: bool = False) -> None:
    try:
        groups = re.compile(expression).groups if expression else 1
    except re.error as error:
        raise ValueError(f"`{key}` is not a regular expression: {error}") from None
    if with_group and not groups:
        raise ValueError(f"`{key}` needs a group around the version")
