import textwrap
from collections import defaultdict

from ..api import show as api
from ..examples.preview import ModelExample, Preview, PreviewExample
from ..experiment.specs import Experiment, TaskSpec
from ..system.errors import counted
from .flags import Flag, prints
from .marked_tokens import LEGEND, print_pieces
from .output import reasons, say


@prints(api.show, n=Flag("-n"))
def show(shown: api.Shown, experiment: Experiment) -> None:
    """Print examples with their choices, right answers and token counts.

    With a model, it prints the final tokens as text, and marks those that carry the loss.
    """
    if shown.model:
        say(f"Tokens of {shown.model}, in the format {shown.prompt_format}.")
        say(f"{LEGEND}\n", "dim")
    # A twin's examples are made from its task's, so the two are printed as one.
    forms = defaultdict(list)
    for preview in shown.tasks:
        forms[experiment.tasks[preview.name].base.name].append(preview)
    for same in forms.values():
        print_preview(same[0], _title([experiment.tasks[each.name] for each in same]))


def _title(forms: list[TaskSpec]) -> str:
    """`forms` are a task, its twin, or both."""
    task = forms[0]
    if len(forms) > 1:
        return f"{task.base.name}, and its twin {task.twin.name}"
    return f"{task.name}, the twin of {task.base.name}" if task.score_eval else task.name


def print_preview(preview: Preview, title: str) -> None:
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
        if "all" in example.lost:
            say("Skipped, since no whole answer fits the length.", "yellow")
        elif example.lost:
            say(f"Shortened to fit the length: {' and '.join(example.lost)}.", "yellow")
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
