"""Generates the Python and TypeScript types of the policy document from the core's JSON Schema.

With `--check`, it writes nothing, and fails if a generated file is out of date.
"""

import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Generated from the core's schema by `make settings-types`. Do not edit."
# A longer default, which is the list of statuses, is left to the reference.
MAX_DEFAULT_LENGTH = 80
DURATION_SAMPLE = "1s"

Schema = dict[str, Any]


def get_type_name(section: str) -> str:
    return f"{section.title()}Settings"


def describe_key(schema: Schema) -> str:
    default = json.dumps(schema["default"])
    has_default = schema["default"] != {} and len(default) <= MAX_DEFAULT_LENGTH
    return schema["description"] + (f" Default: `{default}`." if has_default else "")


def wrap_text(text: str, width: int, indent: str, next_indent: str) -> list[str]:
    return textwrap.wrap(text, width, initial_indent=indent, subsequent_indent=next_indent, break_on_hyphens=False)


def list_python_types(name: str, schema: Schema) -> list[str]:
    if "anyOf" in schema:
        return [option for member in schema["anyOf"] for option in list_python_types(name, member)]
    if "properties" in schema:
        return [get_type_name(name), "LoadedSettings", *(["bool"] if "boolean" in schema["type"] else [])]
    if values := schema.get("enum", [schema["const"]] if "const" in schema else None):
        if type(values[0]) is int:
            return ["float"]
        return [f"Literal[{', '.join(json.dumps(value) if value else 'False' for value in values)}]"]
    if schema["type"] == "array":
        # The items of a computed list are plain strings, so a list of words is not a list of literals.
        items = ["str"] if "enum" in schema["items"] else list_python_types(name, schema["items"])
        return [f"Collection[{' | '.join('str' if 'Literal' in item else item for item in items)}]"]
    if re.search(schema.get("pattern", "^$"), DURATION_SAMPLE):
        return ["timedelta", "str"]
    return [{"string": "str", "integer": "int", "number": "float", "boolean": "bool"}[schema["type"]]]


def generate_python_class(name: str, base: str, summary: str, keys: Schema) -> Iterator[str]:
    yield from ("", "", f"class {name}({base}, total=False):", f'    """{summary}', "", "    Attributes:")
    for key, schema in keys.items():
        yield from wrap_text(f"{key}: {describe_key(schema)}", 120, " " * 8, " " * 12)
    yield from ('    """', "")
    for key, schema in keys.items():
        types = dict.fromkeys(list_python_types(key, schema))
        yield f"    {key}: {' | '.join(types)}"


def generate_python(keys: Schema, sections: Schema) -> Iterator[str]:
    names = sorted(["LoadedSettings", "PolicySettings", *map(get_type_name, sections)])
    yield f'''# {NOTICE}
"""The types of the policy document, with which a type checker rejects a misspelled key.

Annotate a variable that holds settings, as in `settings: PolicySettings = {{"retry": {{"max_attempts": 3}}}}`.
A duration is a `timedelta`, or text with a unit. Ranges are checked when a policy is created.
"""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Literal, NoReturn, TypeAlias, TypedDict

__all__ = ['''
    yield from (f'    "{name}",' for name in names)
    yield ''']

LoadedSettings: TypeAlias = Mapping[str, NoReturn]
"""Matches a `dict[str, Any]`, as a JSON, TOML or YAML loader returns it, but not a dict literal."""'''
    for name, section in sections.items():
        yield from generate_python_class(
            get_type_name(name), "TypedDict", section["description"], section["properties"]
        )
    # `derive` takes `name` as a parameter, and the keyword `endpoints` may also be a list.
    common_keys = {name: schema for name, schema in keys.items() if name not in ("name", "endpoints")}
    yield from generate_python_class("_CommonSettings", "TypedDict", "The keys that are keywords too.", common_keys)
    yield from ("", "", '_SchemaKey = TypedDict("_SchemaKey", {"$schema": str}, total=False)')
    lines = generate_python_class("PolicySettings", "_CommonSettings, _SchemaKey", "A policy document.", keys)
    yield from (line for line in lines if not re.match(rf" {{4}}({'|'.join(common_keys)}):", line))


def list_typescript_types(name: str, schema: Schema) -> list[str]:
    """A variable or an imported JSON file widens `false` and each word, so those wider types are accepted."""
    if "anyOf" in schema:
        return [option for member in schema["anyOf"] for option in list_typescript_types(name, member)]
    if "properties" in schema:
        return [get_type_name(name), *(["boolean"] if "boolean" in schema["type"] else [])]
    if values := schema.get("enum", [schema["const"]] if "const" in schema else None):
        if isinstance(values[0], str):
            return [f"Word<{' | '.join(map(json.dumps, values))}>"]
        return ["boolean" if values[0] is False else "number"]
    if schema["type"] == "array":
        items = ["string"] if "enum" in schema["items"] else list_typescript_types(name, schema["items"])
        return [f"readonly {items[0]}[]" if len(items) == 1 else f"readonly ({' | '.join(items)})[]"]
    return ["number" if schema["type"] == "integer" else schema["type"]]


def generate_typescript_interface(name: str, summary: str, keys: Schema) -> Iterator[str]:
    yield from ("", f"/** {summary} */", f"export interface {name} {{")
    for key, schema in keys.items():
        types = " | ".join([*dict.fromkeys(list_typescript_types(key, schema)), "undefined"])
        description = describe_key(schema) if "default" in schema else "The location of the JSON Schema, for editors."
        if len(description) <= 100:
            yield f"  /** {description} */"
        else:
            yield from ("  /**", *wrap_text(description, 110, "   * ", "   * "), "   */")
        yield f"  {key}?: {types};"
        if "_" in key:
            yield f"  /** The same as `{key}`. */"
            yield f"  {re.sub('_(.)', lambda match: match[1].upper(), key)}?: {types};"
    yield "}"


def generate_typescript(keys: Schema, sections: Schema) -> Iterator[str]:
    yield f"// {NOTICE}"
    yield from ("", "/** One of `Words`. It accepts any string, which is their type in a variable or a JSON file. */")
    yield "type Word<Words> = Words | (string & {});"
    for name, section in sections.items():
        yield from generate_typescript_interface(get_type_name(name), section["description"], section["properties"])
    summary = "A policy document. A duration is text with a unit. Values are checked when a policy is created."
    yield from generate_typescript_interface("PolicySettings", summary, keys)


def main() -> None:
    all_keys = json.loads((ROOT / "docs/policy.schema.json").read_text())["properties"]
    keys = {name: schema for name, schema in all_keys.items() if name != "$schema"}
    sections = {name: schema for name, schema in keys.items() if "properties" in schema}
    outputs = {
        "python/yanagi/settings.py": generate_python(keys, sections),
        "wasm/ts/policy/settings.ts": generate_typescript(all_keys, sections),
    }
    for path, lines in outputs.items():
        text = "\n".join(lines) + "\n"
        if "--check" not in sys.argv:
            (ROOT / path).write_text(text)
        elif (ROOT / path).read_text() != text:
            sys.exit(f"{path} is out of date; run `make settings-types`")


if __name__ == "__main__":
    main()
