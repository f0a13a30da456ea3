"""The shape of a manifest, for editors and for people: `python -m libshim.knowledge.schema`."""

import json
import re

import msgspec
from msgspec import inspect

from libshim.model.formatting import format_name_list
from libshim.model.stack import FORMAT, Manifest, Stack


def render_json_schema() -> str:
    """Return the JSON Schema of a manifest, as text."""
    shapes, definitions = msgspec.json.schema_components([Stack, Manifest])
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A libshim manifest, format {FORMAT}",
        "anyOf": shapes,
        "$defs": definitions,
    }
    return json.dumps(document, indent=1) + "\n"


def explain_validation_error(error: msgspec.ValidationError, shape: object) -> str:
    """Return msgspec's message, with the keys or values that it would have taken.

    msgspec names only the unknown key or value.
    """
    message, _, location = str(error).partition(" - at ")
    expected_type = _type_at(location, shape)
    if isinstance(expected_type, inspect.StructType) and "unknown field" in message:
        keys = [field.name for field in expected_type.fields]
        message += f": expected one of {format_name_list(keys, most=50)}"
    elif isinstance(expected_type, inspect.LiteralType):
        values = map(str, expected_type.values)
        message += f": expected one of {format_name_list(values, most=50)}"
    if not location:
        return message
    return f"{message} - at {location.replace('$.', '')}"


def _type_at(location: str, shape: object) -> inspect.Type:
    """Return the type that `shape` has at one of msgspec's locations, such as `$.family[0].id`."""
    current = inspect.type_info(shape)
    for step in re.findall(r"\.\w+|\[", location):
        current = _child_type(_without_none(current), step)
    current = _without_none(current)
    if location.startswith("`key`"):
        return getattr(current, "key_type", current)
    return current


def _without_none(optional: inspect.Type) -> inspect.Type:
    return optional.types[0] if isinstance(optional, inspect.UnionType) else optional


def _child_type(parent: inspect.Type, step: str) -> inspect.Type:
    """Return the type of a struct's field or of a collection's items, or else `parent` itself."""
    if isinstance(parent, inspect.StructType):
        for field in parent.fields:
            if step == f".{field.name}":
                return field.type
        return parent
    return getattr(parent, "item_type", None) or getattr(parent, "value_type", parent)


if __name__ == "__main__":
    print(render_json_schema(), end="")
