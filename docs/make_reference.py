"""Prints docs/study-file.md from the schema. Run `make reference`."""

import json
from typing import get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from fairscale_ray.methods import METHODS
from fairscale_ray.methods.recipe import settings_of
from fairscale_ray.study.schema import Study


def nested(annotation):
    """The settings classes inside a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [found for argument in get_args(annotation) for found in nested(argument)]


def default(field):
    if field.is_required():
        return "required"
    return (
        ""
        if nested(field.annotation)
        else f"`{json.dumps(to_jsonable_python(field.get_default(call_default_factory=True)))}`"
    )


def tables(settings, path, seen):
    yield f"\n## {f'`{path}`' if path else 'Top level'}\n\n| Key | Default | Meaning |\n|---|---|---|"
    schema = settings.model_json_schema()["properties"]
    for name, field in settings.model_fields.items():
        choices = ", ".join(f"`{choice}`" for choice in schema[name].get("enum", ()))
        meaning = " ".join(field.description.split()) + (f" One of {choices}." if choices else "")
        yield f"| `{name}` | {default(field)} | {meaning.replace('|', chr(92) + '|')} |"
    for name, field in settings.model_fields.items():
        for inner in (each for each in nested(field.annotation) if each not in seen):
            seen.add(inner)
            yield from tables(inner, f"{path}.{name}".lstrip("."), seen)


def reference():
    lines = ["# Study file\n\nGenerated from the schema by `make reference`. An unknown key is an error."]
    lines += tables(Study, "", set())
    lines.append(
        "\n## Method settings\n\nSet them as `settings: {<method>.<key>: value}`.\n\n| Method | Defaults |\n|---|---|"
    )
    for name in sorted(name for name, cls in METHODS.items() if cls.__module__.startswith("fairscale_ray.")):
        fields = settings_of(name).model_fields.items()
        lines.append(f"| `{name}` | {', '.join(f'{key} {default(field)}' for key, field in fields)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
