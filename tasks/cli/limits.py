"""The length flags of `plan`, `check` and `report`."""

from typing import Annotated, Any

import typer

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


def typed_lengths(context: typer.Context) -> dict[str, Any]:
    """Those flags as keywords of the API."""
    names = (flag[2:].replace("-", "_") for flag in given_lengths(context))
    return {name: context.params[name] for name in names}
