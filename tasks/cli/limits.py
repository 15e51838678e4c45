"""The flags for lengths of `plan`, `check` and `report`."""

from typing import Annotated

import typer

from ..examples.limits import prompt_format_of
from ..vocabulary import ModelSpec

LengthOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="The tokens that a whole example may have, for a decoder-only model. It takes the "
        "place of the other two lengths. [default: 2048, or the model's positions if fewer]",
    ),
]


def refuse_idle_lengths(context: typer.Context, model: ModelSpec) -> None:
    """A length of the other kind of model would have no effect."""
    kind = prompt_format_of(model)
    if kind == "seq2seq":
        idle = ["length"]
        advice = "it is for a decoder-only --model. Use --inputs-length and --targets-length."
    else:
        idle = ["inputs_length", "targets_length"]
        advice = f"in the format {kind}, an example is one sequence. Use --length."
    for name in idle:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise typer.BadParameter(advice, param_hint=f"--{name.replace('_', '-')}")
