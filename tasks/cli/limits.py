"""The length flags of `plan`, `check` and `report`."""

from typing import Annotated

import typer

from ..examples.limits import prompt_format_of
from ..vocabulary import ModelSpec

InputsLengthOption = Annotated[
    int,
    typer.Option(
        min=1,
        metavar="N",
        help="Encoder-decoder: the input length that you will train with, in tokens.",
    ),
]
TargetsLengthOption = Annotated[
    int,
    typer.Option(
        min=1,
        metavar="N",
        help="Encoder-decoder: the target length that you will train with, in tokens.",
    ),
]
LengthOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Decoder-only: the length of a whole example, in tokens. It replaces the other two "
        "lengths. [default: 2048, or the model's positions if fewer]",
    ),
]


def given_lengths(context: typer.Context) -> list[str]:
    """The length flags that the user typed."""
    names = ("inputs_length", "targets_length", "length")
    return [
        f"--{name.replace('_', '-')}"
        for name in names
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
    ]


def refuse_idle_lengths(context: typer.Context, model: ModelSpec) -> None:
    """Refuses a length that is for the other kind of model, since it would have no effect."""
    kind = prompt_format_of(model)
    for flag in given_lengths(context):
        if kind == "seq2seq" and flag == "--length":
            advice = "it is for a decoder-only --model. Use --inputs-length and --targets-length."
            raise typer.BadParameter(advice, param_hint=flag)
        if kind != "seq2seq" and flag != "--length":
            advice = f"in the format {kind}, an example is one sequence. Use --length."
            raise typer.BadParameter(advice, param_hint=flag)
