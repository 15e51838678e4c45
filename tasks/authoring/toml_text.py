"""Writes Python values as TOML, which `tomllib` can only read."""

import json
import re
from collections.abc import Mapping


def toml_assignments(values: Mapping[str, object]) -> list[str]:
    """A `key = value` line for each item."""
    return [f"{toml_key(key)} = {toml_value(value)}" for key, value in values.items()]


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml_value(name)


def toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(toml_assignments(value))} }}"
    # TOML writes strings, numbers and lists as JSON does, except that it escapes DEL too.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
