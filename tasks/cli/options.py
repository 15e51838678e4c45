"""Arguments that several commands share."""

from typing import Annotated

import typer

ExperimentOption = Annotated[
    str,
    typer.Option(
        "--experiment", "-e", metavar="EXPERIMENT", help="d4, t0, sample or the path of a sheet."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
SplitOption = Annotated[
    str | None, typer.Option("--split", metavar="SPLIT", help="Work on this split only.")
]
NamesArgument = Annotated[
    list[str], typer.Argument(metavar="NAME...", help="Tasks, mixtures or globs of either.")
]
DEFAULT_EXPERIMENT = "d4"
