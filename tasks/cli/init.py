import shlex
from pathlib import Path
from typing import Annotated

import typer

from .options import JsonOption
from .output import counted, print_json, say


def init(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="A CSV, JSON, JSONL or Parquet file, or a folder of split files."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write in.")] = Path(),
    validation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows to evaluate on.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column to predict. [default: one named label, target or the like]",
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="COLUMN",
            help="A column for the prompts to show. May be repeated. [default: all other text]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a working experiment for a data file: a sheet, its TOML file and any templates."""
    from ..experiment.starter import write_starter

    starter = write_starter(data, out, validation, target, inputs or ())
    if as_json:
        print_json(
            vars(starter) | {"sheet": str(starter.sheet), "files": [*map(str, starter.files)]}
        )
        return
    if starter.shape:
        say(f'These are conversations: shape = "{starter.shape}" reads them with no template.')
        say(f"Columns: {', '.join(starter.inputs)}. Target: the assistant's last turn.")
        if starter.unused:
            say(f"Columns left out: {', '.join(starter.unused)}. To predict one, use --target.")
        for note in starter.notes:
            say(note, "yellow")
    else:
        say(f"Input: {', '.join(starter.inputs)}. Target: {starter.target}.")
    if starter.choices:
        say(f"Choices: {', '.join(starter.choices)}. Reword them in the templates, in this order.")
    if starter.unlabelled:
        say(f"The templates skip {counted(starter.unlabelled, 'training row')} without a target.")
    if starter.splits == ["train"]:
        say("There is nothing to evaluate on. For that, add --validation FILE, with a new --out.")
    say("Wrote " + ", ".join(map(str, starter.files)))
    sheet = shlex.quote(str(starter.sheet))
    say(f"Next:\n  promptmix show train -e {sheet}\n  promptmix check -e {sheet}")
    if starter.shape:
        say("For a chat model's tokens, add --model NAME to these.")
