from typing import Annotated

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
from .summary import print_outcome
from .tuning import tune_for_bulk_work


def cache(
    names: NamesArgument,
    out: Annotated[
        str,
        typer.Option(
            metavar="DIR", help="The folder to give seqio as its cache. Each task gets a subfolder."
        ),
    ],
    split: SplitOption = None,
    workers: WorkersOption = None,
    beam: Annotated[
        str | None,
        typer.Option(
            metavar="OPTIONS",
            help="Run on Apache Beam with these pipeline options. --out may then be a URL. It "
            "cannot be used with --workers.",
        ),
    ] = None,
    prefix: Annotated[
        str,
        typer.Option(
            metavar="TEXT",
            show_default=False,
            help="For tasks registered with promptmix.register(..., prefix=TEXT). [default: none]",
        ),
    ] = "",
    model: ModelOption = None,
    prompt_format: PromptFormatOption = None,
    experiment: ExperimentOption = DEFAULT_EXPERIMENT,
    as_json: JsonOption = False,
) -> None:
    """Write tasks in seqio's cache format.

    Only what is missing or changed is written. With --split, a task's other splits in the folder
    stay if they are whole and current, and are otherwise removed with a warning. With a model, the
    cache is for tasks that are registered with that model's tokens.
    """
    tune_for_bulk_work()
    from ..api.writing import cache

    loaded = load_experiment(experiment, model, prompt_format)
    outcome = cache(names, loaded, out=out, split=split, workers=workers, beam=beam, prefix=prefix)
    print_outcome(outcome, "Cached", as_json)
