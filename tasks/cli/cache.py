from typing import Annotated

import typer

from ..errors import ExperimentError
from ..experiment.selection import select_tasks
from ..extras import require_extra
from ..registry.prefix import check_prefix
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
            "cannot be used with --workers or a model.",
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
    from ..jobs import LocalRunner
    from ..outputs.cache.writer import write_caches
    from ..outputs.folder import local_folder
    from ..store.prepare import prepare

    try:
        check_prefix(prefix)
    except ExperimentError as error:
        raise typer.BadParameter(str(error), param_hint="--prefix") from None
    if beam is not None and workers:
        raise typer.BadParameter(
            "with --beam, set the workers in Beam's options.", param_hint="--workers"
        )
    tasks = select_tasks(load_experiment(experiment, model, prompt_format), names)
    if beam is None:
        folder, runner = local_folder(out), LocalRunner(workers)
        outcome = write_caches(prepare(tasks, split, runner), folder, runner, prefix)
    else:
        require_extra("beam", "--beam", "apache_beam")
        from ..outputs.beam.caching import cache_with_beam

        outcome = cache_with_beam(tasks, split, out, prefix, beam)
    print_outcome(outcome, "Cached", as_json)
