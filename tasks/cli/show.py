from __future__ import annotations

import textwrap
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import SourceError, TemplateError
from ..examples.limits import prompt_format_of
from ..experiment.selection import select_tasks
from ..experiment.specs import TaskSpec
from .marked_tokens import LEGEND, print_pieces
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    ModelOption,
    PromptFormatOption,
    load_experiment,
)
from .output import counted, fail_on, print_json, reasons, say, warn

if TYPE_CHECKING:
    from ..examples.preview import ModelExample, Preview, PreviewExample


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
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Print examples with their choices, right answers and token counts.

    With a model, it prints the final tokens as text, and marks those that carry the loss.
    """
    from ..examples.preview import preview_task

    loaded = load_experiment(experiment, model, prompt_format)
    tasks, about = select_tasks(loaded, [name]), {}
    if loaded.model.name:
        about = {"model": loaded.model.name, "prompt_format": prompt_format_of(loaded.model)}
        if not as_json:
            say(f"Tokens of {about['model']}, in the format {about['prompt_format']}.")
            say(f"{LEGEND}\n", "dim")
    previews: list[Preview] = []
    errors = []
    # A twin's examples are made from its task's, so the two are read and printed as one.
    forms = defaultdict(list)
    for task in tasks:
        forms[task.base.name].append(task)
    for same in forms.values():
        task = same[0]
        try:
            preview = preview_task(task, split, count)
        except (SourceError, TemplateError) as error:
            errors.append(str(error))
            continue
        previews += (replace(preview, name=each.name) for each in same)
        if not as_json:
            print_preview(preview, _title(same))
        for warning in preview.warnings:
            warn(warning)
    if as_json:
        order = {task.name: position for position, task in enumerate(tasks)}
        previews.sort(key=lambda preview: order[preview.name])
        print_json({"tasks": previews, "errors": errors} | about)
    fail_on(errors)


def _title(forms: list[TaskSpec]) -> str:
    """`forms` are a task, its twin, or both."""
    task = forms[0]
    if len(forms) > 1:
        return f"{task.base.name}, and its twin {task.twin.name}"
    return f"{task.name}, the twin of {task.base.name}" if task.score_eval else task.name


def print_preview(preview: Preview, title: str) -> None:
    from ..examples.preview import ModelExample

    say(title, "bold")
    say(f"{preview.split}: {counted(preview.rows, 'row')} from {preview.source}", "dim")
    if preview.dropped:
        say(f"Dropped among the first {preview.rows_read:,}: {reasons(preview.dropped)}", "yellow")
    for example in preview.examples:
        classes = ", ".join(f"{column}: {name}" for column, name in example.classes.items())
        if isinstance(example, ModelExample):
            _print_tokens(example, classes and f" ({classes})")
        else:
            _print_text(example, classes and f" ({classes})")
        if example.answer_choices:
            say("Choices (* is gold)" if example.gold else "Choices (none is gold)", "cyan")
            for index, choice in enumerate(example.answer_choices):
                say(f"{'*' if index in example.gold else ' '} {choice}")
        elif len(example.references) > 1:
            say("Right answers", "cyan")
            say(textwrap.indent("\n".join(example.references), "  "))
    say()


def _print_text(example: PreviewExample, classes: str) -> None:
    say(f"\nRow {example.row}: input, {counted(example.inputs_tokens, 'token')}", "cyan")
    say(textwrap.indent(example.inputs, "  "))
    say(f"Target, {counted(example.targets_tokens, 'token')}{classes}", "cyan")
    say(textwrap.indent(example.targets, "  "))


def _print_tokens(example: ModelExample, classes: str) -> None:
    counts = f"{counted(example.tokens, 'token')}, {example.loss_tokens:,} with loss"
    say(f"\nRow {example.row}: {counts}{classes}", "cyan")
    print_pieces(example.pieces)
    if spelled := example.spelled_special_tokens:
        told = f"The data spells {counted(spelled, 'special token')}"
        say(f"{told}, encoded as ordinary characters.", "yellow")
