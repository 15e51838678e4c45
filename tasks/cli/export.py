from enum import StrEnum
from typing import Annotated

import typer

from ..experiment.selection import select_tasks
from ..experiment.specs import refuse_speech
from .options import (
    DEFAULT_EXPERIMENT,
    ExperimentOption,
    JsonOption,
    NamesArgument,
    SplitOption,
    WorkersOption,
    load_experiment,
)
from .summary import print_outcome
from .tuning import tune_for_bulk_work


class FileFormat(StrEnum):
    parquet = "parquet"
    jsonl = "jsonl"


def export(
    names: NamesArgument,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write in.")],
    file_format: Annotated[
        FileFormat, typer.Option("--format", case_sensitive=False, help="The kind of file.")
    ] = FileFormat.parquet,
    split: SplitOption = None,
    workers: WorkersOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Write tasks as files with P3's columns, which datasets.load_dataset opens."""
    tune_for_bulk_work()
    from ..jobs import LocalRunner
    from ..outputs.export.writer import open_manifest, write_export
    from ..outputs.folder import local_folder
    from ..store.prepare import prepare

    folder, runner = local_folder(out), LocalRunner(workers)
    open_manifest(folder, file_format.value)  # Refuses the wrong folder before the long work.
    tasks = select_tasks(load_experiment(experiment), names)
    refuse_speech(tasks, "an export", "Use `promptmix stream --out FILE.parquet`")
    outcome = prepare(tasks, split, runner)
    print_outcome(write_export(outcome, folder, file_format.value, runner), "Exported", as_json)
