import json
import shlex
from pathlib import Path

from ..authoring.starter.writer import write_starter
from ..experiment.loading import load
from ..system.errors import counted
from .flags import Flag, with_flags
from .output import print_json, say, say_verbatim


@with_flags(
    data=Flag("DATA"),
    name=Flag(),
    inputs=Flag("--input"),
)
def init(
    data: Path,
    out: Path = Path(),
    validation: Path | None = None,
    target: str | None = None,
    inputs: list[str] | None = None,
    rows_at: str | None = None,
    columns: str | None = None,
    quoting: bool | None = None,
    worksheet: str | None = None,
    add: bool = False,
    name: str | None = None,
    as_json: bool = False,
) -> None:
    """Write an experiment for your data: a sheet, its TOML file and templates.

    Args:
        data: A data file, a folder of splits, or a checkout of Super-NaturalInstructions.
        out: The folder to write in.
        validation: A file of rows to evaluate on.
        target: The column to predict. [default: one named label, target or the like]
        inputs: A column for the prompts to show. [default: all other text]
        rows_at: The keys that lead to the rows in a JSON object, such as data.examples.
        columns: Column names, for a file with no header.
        quoting: Whether cells may be in quotes. [default: detected from the file]
        worksheet: The sheet to read in a workbook. [default: the first]
        add: Add the data to the experiment in `out`.
        name: The dataset's name. [default: the file's]
    """
    names = [name.strip() for name in columns.split(",")] if columns else None
    keys = {"rows_at": rows_at, "columns": names, "worksheet": worksheet, "quoting": quoting}
    starter = write_starter(data, out, validation, target, inputs or (), name, add, **keys)
    if as_json:
        print_json(starter.to_json())
        return
    if starter.settings:
        stated = (f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in starter.settings.items())
        say(f"Read with {', '.join(stated)}.")
    if starter.shape:
        say(f'These rows need no template: shape = "{starter.shape}" reads them.')
    if starter.shape in ("messages", "preference"):
        trained = "the assistant's turns" if starter.target in starter.inputs else starter.target
        say(f"Columns: {', '.join(starter.inputs)}. Target: {trained}.")
    else:
        options = f" Options: {', '.join(starter.options)}." if starter.options else ""
        say(f"Input: {', '.join(starter.inputs) or 'none'}.{options} Target: {starter.target}.")
    if starter.unused:
        advice = f"To show one, use --input{' and --target' if starter.shape else ''}."
        say(f"Columns left out: {', '.join(starter.unused)}. {advice}")
    if starter.passed_over:
        say(f"Files passed over: {', '.join(starter.passed_over)}.")
    for note in starter.notes:
        say(note, "yellow")
    if starter.choices:
        say(f"Choices: {', '.join(starter.choices)}. Reword them in the templates, in this order.")
    if starter.unlabelled:
        say(f"The templates skip {counted(starter.unlabelled, 'training row')} without a target.")
    if starter.splits == ["train"]:
        say("There is nothing to evaluate on. For that, add --validation FILE, with a new --out.")
    say_verbatim("\n  ".join(["Wrote:", *map(str, starter.files)]))
    experiment = load(starter.sheet)
    own = [name for name, x in experiment.tasks.items() if x.dataset.name == starter.dataset]
    task = (own or [*experiment.tasks])[0]
    if add and own:
        having = [k for k, x in experiment.mixtures.items() if {t.name for t in x.tasks} & {*own}]
        say(f"The mixtures that have {starter.dataset}: {', '.join(having) or 'none'}.")
    say("Next:")
    for command in (["show", task], ["check"]):
        say_verbatim("  " + shlex.join(["promptmix", *command, "-e", str(starter.sheet)]))
    if starter.shape:
        say("For a chat model's tokens, add --model NAME to these.")
