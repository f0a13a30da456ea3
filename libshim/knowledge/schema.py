"""The shape of a manifest, for editors and for people: `python -m libshim.knowledge.schema`."""

import json
import re

import msgspec
from msgspec import inspect

from libshim.model.formatting import format_name_list
from libshim.model.stack import FORMAT, Manifest, Stack


def render_json_schema() -> str:
    shapes, definitions = msgspec.json.schema_components([Stack, Manifest])
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A libshim manifest, format {FORMAT}",
        "anyOf": shapes,
        "$defs": definitions,
    }
    return json.dumps(document, indent=1) + "\n"


def explain_validation_error(error: msgspec.ValidationError, shape: object) -> str:
    """msgspec names an unknown key or value, but not the ones that it would have taken."""
    text, _, where = str(error).partition(" - at ")
    kind = inspect.type_info(shape)
    for step in re.findall(r"\.\w+|\[", where):
        kind = _child_type(_without_none(kind), step)
    kind = _without_none(kind)
    if where.startswith("`key`"):
        kind = getattr(kind, "key_type", kind)
    if isinstance(kind, inspect.StructType) and "unknown field" in text:
        text += (
            f": expected one of {format_name_list((field.name for field in kind.fields), most=50)}"
        )
    elif isinstance(kind, inspect.LiteralType):
        text += f": expected one of {format_name_list(map(str, kind.values), most=50)}"
    return f"{text} - at {where.replace('$.', '')}" if where else text


def _without_none(kind: inspect.Type) -> inspect.Type:
    return kind.types[0] if isinstance(kind, inspect.UnionType) else kind


def _child_type(kind: inspect.Type, step: str) -> inspect.Type:
    if isinstance(kind, inspect.StructType):
        return next((field.type for field in kind.fields if f".{field.name}" == step), kind)
    return getattr(kind, "item_type", None) or getattr(kind, "value_type", kind)


if __name__ == "__main__":
    print(render_json_schema(), end="")
