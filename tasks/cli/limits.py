"""The length flags of `plan`, `check` and `report`."""

from typing import Annotated, Any

import typer

from ..examples.limits import LENGTH_OPTIONS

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


def typed_lengths(context: typer.Context) -> dict[str, Any]:
    """The length flags as keywords of the API. One that the user did not type is None."""
    sources = {name: context.get_parameter_source(name) for name in LENGTH_OPTIONS.values()}
    return {
        name: context.params[name] if source and source.name == "COMMANDLINE" else None
        for name, source in sources.items()
    }
