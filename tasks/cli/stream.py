from pathlib import Path
from typing import Annotated

import typer

from .. import stream as open_stream
from ..experiment.selection import select_mixture
from ..overwriting import OverwriteGuard
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    MixtureArgument,
    ModelOption,
    PromptFormatOption,
    load_experiment,
)
from .output import counted, print_json, say_verbatim, warn
from .schema import SchemaOption
from .tuning import tune_for_bulk_work


def stream(
    name: MixtureArgument,
    examples: Annotated[int, typer.Option(min=1, metavar="N", help="How many examples to write.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The .parquet or .jsonl file to write.")
    ],
    split: Annotated[
        str, typer.Option("--split", metavar="SPLIT", help="The split to read.")
    ] = "train",
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the examples' order.")] = 0,
    start: Annotated[
        int, typer.Option(min=0, max=10**18, metavar="N", help="Skip the first N examples.")
    ] = 0,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**6,
            metavar="N",
            help="Give every example N times, then stop. [default: an endless stream]",
        ),
    ] = None,
    text_only: Annotated[bool, typer.Option("--text-only", help="Leave out token ids.")] = False,
    schema: SchemaOption = None,
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Write a mixture's examples to one file, in the order that training sees them."""
    if out.suffix.lower() not in (".parquet", ".jsonl"):
        raise typer.BadParameter("end the name in .parquet or .jsonl.", param_hint="--out")
    if text_only and schema == "tokens":
        raise typer.BadParameter("the schema tokens has only ids.", param_hint="--text-only")
    tune_for_bulk_work()
    from ..mixing.stream_file import write_examples
    from ..outputs.folder import data_files
    from ..outputs.schemas import spelled_warnings, with_schema
    from ..outputs.stream_file import is_stream_file

    schema = schema or ("p3" if text_only else None)
    loaded, chosen, warnings = with_schema(
        load_experiment(experiment),
        model,
        prompt_format,
        schema,
        lambda loaded: select_mixture(loaded, name).tasks,
    )
    OverwriteGuard(data_files(loaded.datasets)).check(out, is_stream_file)
    text_only = text_only or not chosen.has_tokens
    source = open_stream(name, loaded, split, seed, start, epochs=epochs, text_only=text_only)
    written, spelled = write_examples(source, examples, out, chosen)
    for warning in warnings + spelled_warnings(spelled):
        warn(warning)
    if as_json:
        print_json({"file": str(out), "examples": written})
    else:
        say_verbatim(f"Wrote {counted(written, 'example')} to {out}.")
