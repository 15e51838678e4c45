from enum import StrEnum
from typing import Annotated

import typer

from ..experiment.selection import select_tasks
from ..experiment.specs import refuse_speech
from ..overwriting import OverwriteGuard
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    ModelOption,
    NamesArgument,
    PromptFormatOption,
    SplitOption,
    WorkersOption,
)
from .schema import SchemaOption, load_with_schema
from .summary import print_outcome
from .tuning import tune_for_bulk_work


class FileFormat(StrEnum):
    parquet = "parquet"
    jsonl = "jsonl"


def export(
    names: NamesArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder on this machine to write in.")],
    file_format: Annotated[
        FileFormat,
        typer.Option(
            "--format", case_sensitive=False, help="The kind of file. A folder holds only one kind."
        ),
    ] = FileFormat.parquet,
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
    from ..jobs import LocalRunner
    from ..outputs.export.text_plan import plan_text
    from ..outputs.export.writer import open_manifest, write_export
    from ..outputs.folder import data_files, local_folder
    from ..store.prepare import prepare

    folder, runner = local_folder(out), LocalRunner(workers)
    open_manifest(folder, file_format.value)  # Refuses the wrong folder before the long work.
    loaded, chosen = load_with_schema(
        experiment, model, prompt_format, schema, lambda loaded: select_tasks(loaded, names)
    )
    tasks = select_tasks(loaded, names)
    refuse_speech(tasks, "an export", "Use `promptmix stream --out FILE.parquet`")
    outcome = prepare(tasks, split, runner) if chosen.has_tokens else plan_text(tasks, split)
    guard = OverwriteGuard(data_files(loaded.datasets))
    outcome = write_export(outcome, folder, file_format.value, chosen, runner, guard)
    print_outcome(outcome, "Exported", as_json)
