"""What a baseline is asked to do: a JSON file that names a model, splits and templates."""

import json
import os
import random
from pathlib import Path
from typing import Any

import jinja2


def load_workload() -> dict[str, Any]:
    return dict(json.loads(Path(os.environ["WORKLOAD"]).read_text(encoding="utf-8")))


ENVIRONMENT = jinja2.Environment()
ENVIRONMENT.filters["choice"] = random.choice


def compile_template(template: dict[str, Any]) -> tuple[jinja2.Template, jinja2.Template | None]:
    main = template["jinja"].replace("}}", " | string | truncate(2048) }}")
    choices = template["answer_choices"]
    return ENVIRONMENT.from_string(main), ENVIRONMENT.from_string(choices) if choices else None


def render(
    compiled: tuple[jinja2.Template, jinja2.Template | None], row: dict[str, Any]
) -> dict[str, Any]:
    main, choices = compiled
    options = [item.strip() for item in choices.render(row).split("|||")] if choices else []
    inputs, _, targets = main.render(row, answer_choices=options).partition("|||")
    example = {"inputs": inputs.strip(), "targets": targets.strip() or "<NO LABEL>"}
    return example | {"answer_choices": options} if choices else example
