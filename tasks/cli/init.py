import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..experiment.loading import load
from .options import JsonOption
from .output import counted, print_json, say, say_verbatim


def init(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="A data file, a folder of splits, or a checkout of Super-NaturalInstructions.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write in.")] = Path(),
    validation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of rows to evaluate on.")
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
    rows_at: Annotated[
        str | None,
        typer.Option(
            metavar="KEYS",
            help="The keys that lead to the rows in a JSON object, such as data.examples.",
        ),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Column names, for a file with no header.")
    ] = None,
    quoting: Annotated[
        bool | None,
        typer.Option(help="Whether cells may be in quotes. [default: detected from the file]"),
    ] = None,
    worksheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The sheet to read in a workbook. [default: the first]"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write an experiment for your data: a sheet, its TOML file and templates."""
    from ..authoring.starter.writer import write_starter

    names = [name.strip() for name in columns.split(",")] if columns else None
    keys = {"rows_at": rows_at, "columns": names, "worksheet": worksheet, "quoting": quoting}
    starter = write_starter(data, out, validation, target, inputs or (), **keys)
    if as_json:
        print_json(starter.to_json())
        return
    if starter.settings:
        stated = (f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in starter.settings.items())
        say(f"Read with {', '.join(stated)}.")
    if starter.shape:
        what = "conversations" if starter.shape == "messages" else "instructions with answers"
        say(f'These are {what}: shape = "{starter.shape}" reads them with no template.')
    if starter.shape == "messages":
        say(f"Columns: {', '.join(starter.inputs)}. Target: the assistant's last turn.")
    else:
        options = f" Options: {', '.join(starter.options)}." if starter.options else ""
        say(f"Input: {', '.join(starter.inputs) or 'none'}.{options} Target: {starter.target}.")
    if starter.unused:
        advice = f"To show one, use --input{' and --target' if starter.shape else ''}."
        say(f"Columns left out: {', '.join(starter.unused)}. {advice}")
    for note in starter.notes:
        say(note, "yellow")
    if starter.choices:
        say(f"Choices: {', '.join(starter.choices)}. Reword them in the templates, in this order.")
    if starter.unlabelled:
        say(f"The templates skip {counted(starter.unlabelled, 'training row')} without a target.")
    if starter.splits == ["train"]:
        say("There is nothing to evaluate on. For that, add --validation FILE, with a new --out.")
    say_verbatim("\n  ".join(["Wrote:", *map(str, starter.files)]))
    task = next(iter(load(starter.sheet).tasks))
    say("Next:")
    for command in (["show", task], ["check"]):
        say_verbatim("  " + shlex.join(["promptmix", *command, "-e", str(starter.sheet)]))
    if starter.shape:
        say("For a chat model's tokens, add --model NAME to these.")
