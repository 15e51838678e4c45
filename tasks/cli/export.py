from typing import Annotated, Literal

import typer

from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    ModelOption,
    NamesArgument,
    PromptFormatOption,
    SplitOption,
    WorkersOption,
    load_experiment,
)
from .schema import SchemaOption
from .summary import print_outcome
from .tuning import tune_for_bulk_work


def export(
    names: NamesArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder on this machine to write in.")],
    file_format: Annotated[
        Literal["parquet", "jsonl"],
        typer.Option(
            "--format", case_sensitive=False, help="The kind of file. A folder holds only one kind."
        ),
    ] = "parquet",
    schema: SchemaOption = None,
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    split: SplitOption = None,
    workers: WorkersOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Write tasks as Parquet or JSON Lines, for datasets.load_dataset."""
    tune_for_bulk_work()
    from ..api.writing import export

    outcome = export(
        names,
        load_experiment(experiment),
        out=out,
        format=file_format,
        schema=schema,
        split=split,
        workers=workers,
        model=model,
        prompt_format=prompt_format,
    )
    print_outcome(outcome, "Exported", as_json)
