"""Writes the package's types from the runner's OpenAPI description. `generate.py` calls it.

Answers become dataclasses, requests become typed dictionaries, and both get snake_case names.
"""

import re
import textwrap
from typing import Any

Schema = dict[str, Any]

# The package has a session object and an exception under these schemas' own names.
RENAMED = {"Session": "SessionInfo", "ApiError": "ErrorInfo", "ExecRequest": "ExecOptions"}
# `Session.exec` takes these two as its one positional argument.
POSITIONAL = {"ExecRequest": {"command", "argv"}}
# These are written out wherever they are used.
INLINE = {"Json": "Any", "History": 'int | Literal["full"]'}
# The package reads these itself, and hands out only what is in them.
ENVELOPES = {"ErrorBody", "LastLine", "Event", *INLINE}
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


def models(description: Schema) -> str:
    """The text of `models.py`."""
    schemas = description["components"]["schemas"]
    kept = {name: schema for name, schema in schemas.items() if name not in ENVELOPES}
    enums = [enum(name, schema) for name, schema in kept.items() if "enum" in schema]
    objects = {name: schema for name, schema in kept.items() if "enum" not in schema}
    answers = [answer(name, schema) for name, schema in objects.items() if not is_request(schema)]
    head = (
        '"""What the runner answers with. A later runner may add values to any `Literal`."""\n\n'
        "from __future__ import annotations\n\n"
        "from dataclasses import dataclass, field\n"
        "from datetime import datetime\n"
        "from typing import Any, Literal\n"
    )
    return "\n\n".join(["\n".join([head, *enums]), *answers])


def options(description: Schema) -> str:
    """The text of `options.py`."""
    schemas = description["components"]["schemas"]
    requests = {name: schema for name, schema in schemas.items() if is_request(schema)}
    requests["JobQuery"] = query_of(description["paths"]["/v1/jobs"]["get"])
    # A class must come after those that it holds, and those have no "Request" at their end.
    names = sorted(requests, key=lambda name: name.endswith("Request"))
    head = (
        '"""The keyword arguments of each request. `None` is the same as leaving one out."""\n\n'
        "from collections.abc import Mapping, Sequence\n"
        "from typing import Any, Literal, Required, TypedDict\n\n"
        "from .models import JobState, Network, Transport\n"
    )
    return "\n\n".join([head, *(request(name, requests[name]) for name in names)])


def events(description: Schema) -> str:
    """The text of `events.py`."""
    classes = []
    names = {}
    for variant in description["components"]["schemas"]["Event"]["oneOf"]:
        properties = dict(variant["properties"])
        [tag] = properties.pop("type")["enum"]
        names[tag] = f"{tag[0].upper()}{tag[1:]}Event"
        classes.append(answer(names[tag], {**variant, "properties": properties}))
    head = (
        '"""The events of a live stream."""\n\n'
        "from dataclasses import dataclass\n\n"
        "from .models import Phase, Stream\n"
    )
    union = "\n    | ".join(names.values())
    table = "".join(f'    "{tag}": {name},\n' for tag, name in names.items())
    tail = f"Event = (\n    {union}\n)\n\nEVENT_TYPES: dict[str, type[Event]] = {{\n{table}}}\n"
    return "\n\n".join([head, *classes, tail])


def is_request(schema: Schema) -> bool:
    """Only requests refuse unknown fields."""
    return schema.get("additionalProperties") is False


def query_of(operation: Schema) -> Schema:
    properties = {
        parameter["name"]: {**parameter["schema"], "description": parameter["description"]}
        for parameter in operation["parameters"]
    }
    return {"description": operation["summary"] + ".", "properties": properties}


def enum(name: str, schema: Schema) -> str:
    values = "".join(f'    "{value}",\n' for value in schema["enum"])
    return f"{name} = Literal[\n{values}]\n"


def answer(name: str, schema: Schema) -> str:
    text = f"@dataclass(frozen=True, kw_only=True)\nclass {RENAMED.get(name, name)}:\n"
    text += docstring(schema) + "\n"
    for key, member in schema["properties"].items():
        kind = annotation(member, "list", "dict")
        if key not in schema.get("required", []):
            kind = with_default(kind, member)
        text += f"    {snake_case(key)}: {kind}\n{docstring(member)}"
    return text


def with_default(kind: str, member: Schema) -> str:
    if is_nullable(member):
        return f"{kind} | None = None"
    if kind.startswith(("list[", "dict[")):
        return f"{kind} = field(default_factory={kind[:4]})"
    if kind == "bool":
        return "bool = False"
    return f"{kind} | None = None"


def request(name: str, schema: Schema) -> str:
    text = f"class {RENAMED.get(name, name)}(TypedDict, total=False):\n{docstring(schema)}\n"
    for key, member in schema["properties"].items():
        if key in POSITIONAL.get(name, ()):
            continue
        kind = annotation(member, "Sequence", "Mapping")
        kind = f"Required[{kind}]" if key in schema.get("required", []) else f"{kind} | None"
        text += f"    {snake_case(key)}: {kind}\n{docstring(member)}"
    return text


def is_nullable(schema: Schema) -> bool:
    return "oneOf" in schema or "null" in schema.get("type", ())


def without_null(schema: Schema) -> Schema:
    if "oneOf" in schema:
        variants: list[Schema] = schema["oneOf"]
        [only] = [variant for variant in variants if variant.get("type") != "null"]
        return only
    if isinstance(schema.get("type"), list):
        [kind] = set(schema["type"]) - {"null"}
        return {**schema, "type": kind}
    return schema


def annotation(schema: Schema, sequence: str, mapping: str) -> str:
    schema = without_null(schema)
    if "$ref" in schema:
        name: str = schema["$ref"].rpartition("/")[2]
        return INLINE.get(name) or RENAMED.get(name, name)
    if schema["type"] == "array":
        return f"{sequence}[{annotation(schema['items'], sequence, mapping)}]"
    if schema["type"] == "object":
        return f"{mapping}[str, {annotation(schema['additionalProperties'], sequence, mapping)}]"
    return "datetime" if schema.get("format") == "date-time" else SCALARS[schema["type"]]


def docstring(schema: Schema) -> str:
    text = schema.get("description") or without_null(schema).get("description")
    if not text:
        return ""
    text = re.sub(r"`[a-z]+[A-Z]\w*`", lambda name: snake_case(name[0]), text)
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(f"    {line}\n" for line in textwrap.wrap(f'"""{text}"""', 96))


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)
