from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import SourceError, TemplateError
from ..experiment.selection import select_tasks
from .options import DEFAULT_EXPERIMENT, ExperimentOption, JsonOption, load_experiment
from .output import counted, fail_on, print_json, reasons, say, warn

if TYPE_CHECKING:
    from ..examples.preview import Preview


def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A task, a mixture or a glob.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="Examples per task.")] = 3,
    split: Annotated[
        str | None,
        typer.Option(
            "--split",
            metavar="SPLIT",
            help="The split to read. [default: train, or else the evaluation split]",
        ),
    ] = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Print rendered examples with their choices, gold answers, classes and token counts."""
    from ..examples.preview import preview_task

    previews, errors = [], []
    for task in select_tasks(load_experiment(experiment), [name]):
        try:
            preview = preview_task(task, split, count)
        except (SourceError, TemplateError) as error:
            errors.append(str(error))
            continue
        previews.append(preview)
        if not as_json:
            print_preview(preview)
        for warning in preview.warnings:
            warn(warning)
    if as_json:
        print_json({"tasks": previews, "errors": errors})
    fail_on(errors)


def print_preview(preview: Preview) -> None:
    say(preview.name, "bold")
    say(f"{preview.split}: {counted(preview.rows, 'row')} from {preview.source}", "dim")
    if preview.dropped:
        say(f"Dropped among the first {preview.rows_read:,}: {reasons(preview.dropped)}", "yellow")
    for example in preview.examples:
        say(f"\nRow {example.row}: input, {counted(example.inputs_tokens, 'token')}", "cyan")
        say(textwrap.indent(example.inputs, "  "))
        classes = ", ".join(f"{column}: {name}" for column, name in example.classes.items())
        tokens = counted(example.targets_tokens, "token")
        say(f"Target, {tokens}{classes and f' ({classes})'}", "cyan")
        say(textwrap.indent(example.targets, "  "))
        if example.answer_choices:
            say("Choices (* is gold)" if example.gold else "Choices (none is gold)", "cyan")
            for index, choice in enumerate(example.answer_choices):
                say(f"{'*' if index in example.gold else ' '} {choice}")
        elif len(example.references) > 1:
            say("Right answers", "cyan")
            say(textwrap.indent("\n".join(example.references), "  "))
    say()
