"""How `export` and `stream` choose the columns of their files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..experiment.specs import Experiment, TaskSpec
from ..vocabulary.pretrained import PromptFormat
from .options import load_experiment
from .output import warn

if TYPE_CHECKING:
    from ..outputs.schemas import Schema

SchemaName = Literal["p3", "messages", "prompt-completion", "tokens"]
SchemaOption = Annotated[
    SchemaName | None,
    typer.Option(
        help="The columns. p3 has text and token ids, as the P3 dataset does. messages (chat "
        "turns) and prompt-completion are text, and need no model. tokens has a decoder-only "
        "model's ids and labels. "
        "[default: tokens for a decoder-only model, or else p3]"
    ),
]


def load_with_schema(
    name: str,
    model: str | None,
    prompt_format: PromptFormat | None,
    schema_name: SchemaName | None,
    select: Callable[[Experiment], Sequence[TaskSpec]],
) -> tuple[Experiment, Schema]:
    """Loads the experiment, and warns if the schema suits the tasks from `select` badly."""
    from ..outputs.schemas import choose_schema

    is_text = schema_name in ("messages", "prompt-completion")
    experiment = load_experiment(name, model, None if is_text else prompt_format)
    tasks = select(experiment)
    schema = choose_schema(schema_name, tasks, prompt_format or experiment.model.prompt_format)
    # Text needs no model, unless `fit` shortens it by counting that model's tokens.
    if is_text and not any(task.prompt.fit_length for task in tasks):
        experiment = experiment.with_model("")
        if model:
            warn(f"The schema {schema_name} is text, so --model has no effect.")
    if schema_name == "messages" and prompt_format not in (None, "chat"):
        warn("The schema messages always has turns, so --prompt-format has no effect.")
    for warning in schema.warnings(tasks):
        warn(warning)
    return experiment, schema
